"""Simulated data whose true gains are known."""
