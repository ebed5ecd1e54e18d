"""Pictures by Graphviz. Each style makes a `Picture`, which becomes DOT and then an image."""
