"""What a model costs: its weights, multiply-accumulates and activations."""
