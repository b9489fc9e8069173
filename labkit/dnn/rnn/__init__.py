"""Recurrent primitives."""
