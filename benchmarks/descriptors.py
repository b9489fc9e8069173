"""Convolution problems as benchdnn writes them, such as `g2mb256ic96ih27oc256kh5ph2n"alexnet:conv2"`.

`g` counts groups, `mb` is the batch, and `ic` and `oc` are the channels of all groups together. The other
keys join i(nput), o(utput), k(ernel), s(tride), p(adding on the left) or d(ilation, where 0 is dense) to an
axis: d, h or w. A lone h stands for a square, and a lone d for a cube.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from labkit.dnn.core.window import Axis

PAIR = r"(g|mb|ic|oc|[iokspd][dhw])(\d+)"
DESCRIPTOR = re.compile(rf"(?P<pairs>(?:_?{PAIR})+)_?(?:n(?P<name>.*))?")


class Layer(NamedTuple):
    """A convolution. With no axes it is an inner product; a `transposed` one runs from outputs to inputs."""

    name: str
    batch: int
    groups: int
    ic: int
    oc: int
    axes: tuple[Axis, ...]
    transposed: bool = False

    def each(self, field: str) -> list[int]:
        """One of the fields of an Axis, for each axis."""
        return [getattr(axis, field) for axis in self.axes]

    @property
    def src(self) -> tuple[int, ...]:
        return self.batch, self.ic, *self.each("outputs" if self.transposed else "inputs")

    @property
    def dst(self) -> tuple[int, ...]:
        return self.batch, self.oc, *self.each("inputs" if self.transposed else "outputs")

    @property
    def weights(self) -> tuple[int, ...]:
        """The shape of the weights, with a leading axis if there are groups."""
        shape = self.oc // self.groups, self.ic // self.groups, *self.each("kernel")
        return (self.groups, *shape) if self.groups > 1 else shape

    @property
    def settings(self) -> dict[str, Any]:
        """The window, as labkit's operations take it."""
        padding = [(axis.left, axis.right) for axis in self.axes]
        return {"stride": self.each("stride"), "padding": padding, "dilation": self.each("dilation")}

    def __str__(self) -> str:
        """Its name, and a descriptor that leaves out what it may."""
        count = len(self.axes)
        lone = count > 1 and len(set(self.axes)) == 1
        parts = [f"g{self.groups}" * (self.groups > 1), f"mb{self.batch}ic{self.ic}oc{self.oc}"]
        for x, a in zip("dhw"[3 - count :], self.axes[:1] if lone else self.axes, strict=False):
            rest = ("s", a.stride, 1), ("p", a.left, 0), ("d", a.dilation - 1, 0)
            parts += f"_i{x}{a.inputs}o{x}{a.outputs}k{x}{a.kernel}"
            parts += (f"{key}{x}{value}" for key, value, default in rest if value != default)
        return f"{self.name} {''.join(parts)}".strip()


def parse(descriptor: str) -> Layer:
    match = DESCRIPTOR.fullmatch(descriptor)
    if not match:
        raise ValueError(f"{descriptor!r} is no descriptor; expected one such as mb1ic64oc64ih56kh3ph1")
    values = {key: int(number) for key, number in re.findall(PAIR, match["pairs"])}
    letters = "".join(x for x in "dhw" if any(key[1:] == x for key in values))
    try:
        axes = tuple(_axis(values, x) for x in {"h": "hh", "d": "ddd"}.get(letters, letters))
        groups, ic, oc = values.get("g", 1), values["ic"], values["oc"]
    except KeyError as missing:
        raise ValueError(f"{descriptor!r} does not give {missing}") from None
    if 0 in (groups, ic, oc) or ic % groups or oc % groups:
        raise ValueError(f"{descriptor!r} has channels that its groups do not share out")
    return Layer((match["name"] or "").strip('"'), values.get("mb", 2), groups, ic, oc, axes)


def _axis(values: dict[str, int], x: str) -> Axis:
    i, k = values["i" + x], values["k" + x]
    o, s, p, d = (values.get(key + x, 0) for key in "ospd")
    axis = Axis(i, o, k, s or 1, d + 1, p)
    fitting = (i - axis.extent + 2 * p) // axis.stride + 1
    if o and not p and o != fitting:  # the padding is then what makes the sizes agree
        return axis._replace(left=int(axis.right / 2))
    return axis._replace(outputs=o or fitting)


def read(file: Path) -> list[Layer]:
    """The layers of a file that has a descriptor on each line, and comments after #."""
    lines = (line.partition("#")[0].strip() for line in file.read_text("utf-8", "replace").splitlines())
    try:
        return [parse(line) for line in lines if line]
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def files(folder: Path | None) -> list[Path]:
    """The .txt files at any depth under `folder` in which some line is a descriptor."""
    found = sorted(folder.rglob("*.txt")) if folder else []
    return [
        file for file in found if any(map(DESCRIPTOR.fullmatch, file.read_text("utf-8", "replace").split()))
    ]
