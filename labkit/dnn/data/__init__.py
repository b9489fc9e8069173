"""Primitives that move data: reorder, sum, concat and shuffle."""
