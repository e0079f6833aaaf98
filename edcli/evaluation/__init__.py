"""What a model earns, how sure that is, and whether its input can be trusted."""
