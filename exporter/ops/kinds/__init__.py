"""The kinds of op, by family."""
