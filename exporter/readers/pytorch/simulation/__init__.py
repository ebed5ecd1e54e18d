"""The one way to run a model without its weights, for reading it and for its memory."""
