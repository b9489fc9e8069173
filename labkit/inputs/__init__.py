"""Matrices and images: the block-sparse type, file formats and seeded generators."""
