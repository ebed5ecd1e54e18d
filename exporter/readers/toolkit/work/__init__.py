"""What each reader's `work.py` uses to say how its ops are counted."""
