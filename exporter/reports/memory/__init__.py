"""Peak memory as a report, a plot and JSON."""
