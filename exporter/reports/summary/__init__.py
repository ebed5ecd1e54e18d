"""A summary of costs as text, HTML, Markdown and JSON."""
