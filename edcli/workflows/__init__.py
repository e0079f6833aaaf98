"""One function for each command, from a request to a result. The command line and Python both call these."""
