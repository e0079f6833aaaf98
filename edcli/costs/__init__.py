"""Expressions, the forms in which costs are stated, and each row's prices."""
