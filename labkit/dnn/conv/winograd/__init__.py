"""Winograd's convolution: transform tiles of the image, multiply them plane by plane, and transform back."""
