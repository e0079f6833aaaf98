"""The ways of stating costs, and how they become a price for each row."""
