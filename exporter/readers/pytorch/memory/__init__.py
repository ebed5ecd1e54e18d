"""Follows the memory of a live model through one step, where it can without taking any."""
