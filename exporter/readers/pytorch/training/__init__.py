"""Records a call that the user's own training makes. `hooks` waits for that call."""
