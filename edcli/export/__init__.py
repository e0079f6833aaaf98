"""A model as SQL. Each module repeats in SQL what another does in NumPy, and the tests hold the two together."""
