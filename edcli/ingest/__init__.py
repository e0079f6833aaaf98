"""From a table and its costs to examples: the kinds of columns, features and outcomes."""
