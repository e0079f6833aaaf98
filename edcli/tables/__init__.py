"""Files in and out: sources, dialects, records, cells, workbooks and atomic output."""
