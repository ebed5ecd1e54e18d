"""Peak memory, and what fills it."""
