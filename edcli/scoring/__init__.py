"""From features to decisions: fitted functions, scorers, reasons and limits. It needs no learner."""
