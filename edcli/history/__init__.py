"""From logs of events and related tables to a table with a row for each decision."""
