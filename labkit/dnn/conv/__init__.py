"""Convolution, deconvolution and inner product."""
