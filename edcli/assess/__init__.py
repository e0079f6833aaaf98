"""What decisions earn: policies, intervals, curves and drift."""
