"""The kinds of feature: how each is recognised, read, stored and encoded."""
