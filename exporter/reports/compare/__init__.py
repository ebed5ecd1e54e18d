"""Where two models' values part."""
