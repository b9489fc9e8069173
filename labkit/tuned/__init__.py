"""Vectorised, threaded kernels on the register tile, behind the checked public functions."""
