"""Where a run's numbers go wrong: NaNs, dead layers, explosions and vanishing gradients."""
