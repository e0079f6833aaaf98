"""Features, examples and their encoding, as arrays that know nothing of files."""
