"""Tables in and out: records, cells, expressions, costs, features and simulation."""
