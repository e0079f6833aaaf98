"""One plain function for each command."""
