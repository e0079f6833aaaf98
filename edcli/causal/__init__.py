"""Each action's uplift in an experiment, and checks of whether the experiment can identify it."""
