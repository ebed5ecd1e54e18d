"""Records the ops that a live model runs. `capture` calls the model, and `recorder` listens."""
