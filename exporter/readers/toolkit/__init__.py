"""What readers share. Nothing here knows one framework from another."""
