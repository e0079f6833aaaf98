"""From a model and a table to decisions: scoring at the costs in force, limits and baselines."""
