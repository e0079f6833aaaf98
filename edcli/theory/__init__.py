"""Regret bounds."""
