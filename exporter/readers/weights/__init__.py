"""Weights without a graph: safetensors files, sharded folders and state dicts."""
