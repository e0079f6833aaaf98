"""The losses, and the solver that fits a linear function to any of them."""
