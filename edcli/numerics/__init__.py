"""Losses, design matrices and the solver. Nothing here knows about files or costs."""
