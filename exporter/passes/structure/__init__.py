"""Finds what a model's names do not say: its layers, blocks, stages and loops."""
