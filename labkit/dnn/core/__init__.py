"""The programming model: descriptors, memory, primitives and streams."""
