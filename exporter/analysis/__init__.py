"""Graph to facts: costs, summaries and differences."""
