"""`labkit canny`: the edges in an image file, by the tuned detector or on a textbook convolution."""

import argparse
from typing import Any

import labkit as lk
from labkit.commands import kernels
from labkit.commands.arguments import add_input, add_output, check_output, inputs
from labkit.inputs.files import blaming

TEXTBOOK = "sequential", "tiled", "line-buffer", "im2col"  # the plans of textbook/conv.py


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("canny", help="draw an image's edges, white on black")
    add_input(parser, "IMAGE", "a PNG, JPEG, TIFF, BMP, GIF, WebP or PNM file", "--path", "--input", "-input")
    add_output(parser)
    parser.add_argument("--sigma", type=float, default=1.4, help="the blur, in pixels; default: 1.4")
    parser.add_argument("--low", type=float, default=0.1, help="the gradient that continues an edge: 0.1")
    parser.add_argument("--high", type=float, default=0.2, help="the gradient that starts an edge: 0.2")
    kernels.add_options(parser, TEXTBOOK)
    parser.set_defaults(command=_canny)


def _canny(options: argparse.Namespace) -> None:
    from labkit.inputs import images
    from labkit.textbook.canny import check_settings

    (path,), settings = (
        inputs(options, "IMAGE"),
        {key: vars(options)[key] for key in ("sigma", "low", "high")},
    )
    check_settings(**settings)
    kernels.check_options(options)
    check_output(options.output, images.SUFFIXES)
    image = images.read_image(path)
    with blaming(path), kernels.interruptible():
        if options.kernel == "tuned":
            edges = lk.canny(image, threads=options.threads, **settings)
        else:
            edges = _textbook(image, options, settings)
    images.write_edges(options.output, edges)
    print(f"Wrote {options.output}.")


def _textbook(image: Any, options: argparse.Namespace, settings: dict[str, float]) -> Any:
    import numpy as np

    from labkit.inputs.checks import MAX_VALUES
    from labkit.textbook import canny, conv

    taps = [min(8 * options.sigma + 1, 2 * side) for side in image.shape]  # of the blur's two passes
    kernels.check_time(options, image.size * sum(taps))  # about a nanosecond a tap
    if options.kernel == "im2col" and image.size * max(*taps, canny.SOBEL.size) > MAX_VALUES:
        raise ValueError(f"im2col's matrix would hold more than {MAX_VALUES:,} values; use another --kernel")
    plan = getattr(conv, f"plan_{options.kernel.replace('-', '_')}")
    tile = [options.tile or kernels.TILE] if options.kernel == "tiled" else []

    def correlate(pixels: Any, weights: Any, mode: str) -> Any:
        out = np.zeros_like(pixels)
        kernels.run(plan(pixels, weights, mode, out, *tile), options)
        return out

    return canny.canny(image, correlate, **settings)
