"""From examples to a scorer: methods, learners, folds and selection."""
