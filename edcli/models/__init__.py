"""Each kind of model with its learner, the scorers that turn it into money, and the model file."""
