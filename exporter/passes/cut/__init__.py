"""Cuts out the part of a graph that matters."""
