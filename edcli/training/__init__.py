"""Cross-validation, the choice among methods and learners, and the final fit."""
