"""edcli beside its peers, in one run on one machine. docs/benchmarks.md has the results."""
