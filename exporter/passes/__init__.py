"""Graph to graph. A pass leaves its argument alone, and loops rather than recurses."""
