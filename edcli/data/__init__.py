"""From a table and its costs to outcomes and training examples."""
