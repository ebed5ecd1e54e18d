"""What changed between two graphs: match their nodes, then compare each pair."""
