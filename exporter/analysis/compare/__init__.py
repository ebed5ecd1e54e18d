"""Where the values of two models part."""
