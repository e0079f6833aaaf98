"""From examples to a scorer: methods, learners, folds and selection. Only `fit` needs it."""
