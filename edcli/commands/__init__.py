"""Each command is one function from its options to its result, for the command line and Python alike."""
