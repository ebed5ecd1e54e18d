"""Saved models, read from their stored config. Keras is not needed and no layer is run."""
