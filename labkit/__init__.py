"""labkit: experiments on locality, and the tuned kernels that they lead to."""

from labkit.inputs.bsr import BSR

__all__ = ["BSR"]
