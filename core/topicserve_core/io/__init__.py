"""Arrays, spools and output files."""
