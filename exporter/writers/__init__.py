"""Graph to bytes. Every quirk of the dashboard or of Graphviz lives here."""
