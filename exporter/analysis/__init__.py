"""From a graph to facts: costs, memory, differences, and where numbers go wrong."""
