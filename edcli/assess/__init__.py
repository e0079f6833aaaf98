"""What decisions earn: policies, intervals, limits and drift."""
