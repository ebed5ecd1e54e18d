"""Arranges a flat graph as nested boxes that a person can read and a layout engine can draw."""
