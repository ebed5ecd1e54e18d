"""One HTML file that shows a graph in the dashboard of the installed TensorBoard."""
