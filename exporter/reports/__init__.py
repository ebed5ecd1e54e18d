"""What `summary`, `memory`, `diff` and `compare` return: results, wording and tables."""
