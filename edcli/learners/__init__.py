"""From features and gains to a scorer."""
