"""F.lstm, F.gru and F.rnn, against the formulas in PyTorch's own layout."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import labkit.dnn.functional as F

T, N, C, H = 4, 3, 7, 35


def lstm_step(a, b, h, c):
    i, f, g, o = np.split(a + b, 4, axis=-1)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


def gru_step(a, b, h):
    r, z, _ = np.split(expit(a + b), 3, axis=-1)
    return (z * h + (1 - z) * np.tanh(a[..., -H:] + r * b[..., -H:]),)


def arrays(gates):
    """Float64, and with strides of every kind."""
    draw, rows = np.random.default_rng(gates).normal, gates * H
    x, w_ih, w_hh = (
        draw(size=(N, T, C)).swapaxes(0, 1),
        draw(size=(C, rows)).T,
        draw(size=(rows, H))[::-1] / 6,
    )
    return {"x": x, "w_ih": w_ih, "w_hh": w_hh, "b_ih": draw(size=2 * rows)[::2], "b_hh": draw(size=rows)}


@pytest.mark.parametrize("left_out", [(), ("b_ih",), ("b_ih", "b_hh", "hx")])
@pytest.mark.parametrize(
    ("function", "settings", "gates", "step"),
    [
        (F.lstm, {}, 4, lstm_step),
        (F.gru, {}, 3, gru_step),
        (F.rnn, {}, 1, lambda a, b, h: (np.tanh(a + b),)),
        (F.rnn, {"nonlinearity": "relu"}, 1, lambda a, b, h: (np.maximum(a + b, 0),)),
    ],
)
def test_a_layer(function, settings, gates, step, left_out):
    states = tuple(np.random.default_rng(0).normal(size=(1 + (gates == 4), 1, N, H)) * ("hx" not in left_out))
    given = arrays(gates) | {"hx": states if gates == 4 else states[0]}
    given = {name: value for name, value in given.items() if name not in left_out}
    y, final = function(**given, **settings)
    assert (y.shape, y.dtype) == ((T, N, H), np.float32)
    for x, got in zip(given["x"], y, strict=True):
        a, b = x @ given["w_ih"].T + given.get("b_ih", 0), states[0] @ given["w_hh"].T + given.get("b_hh", 0)
        states = step(a, b, *states)
        assert_allclose(got, states[0][0], atol=2e-5)
    assert_allclose(np.float64(final if gates == 4 else [final]), states, atol=2e-5, strict=True)


def test_an_empty_batch():
    y, (h, c) = F.lstm(**arrays(4) | {"x": np.zeros((T, 0, C))})
    assert (y.shape, h.shape, c.shape) == ((T, 0, H), (1, 0, H), (1, 0, H))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"x": np.zeros((T, C))}, r"x must have shape \(T, N, C\)"),
        ({"x": np.zeros((0, N, C))}, "at least one step"),
        ({"x": np.zeros((T, N, C + 1))}, r"w_ih has shape \(140, 7\), but .* \(140, 8\)"),
        ({"w_hh": np.zeros((3 * H, H))}, r"w_hh must have shape \(4 × H, H\)"),
        ({"b_hh": np.zeros(H)}, "b_hh has shape"),
        ({"b_ih": "zeros"}, "b_ih must be a dense array"),
        ({"hx": np.zeros((1, N, H))}, "hx must be a pair"),
        ({"hx": [np.zeros((N, H))] * 2}, r"hx has shape \(3, 35\)"),
    ],
)
def test_refusals(changes, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        F.lstm(**arrays(4) | changes)


def test_an_unknown_nonlinearity():
    with pytest.raises(ValueError, match="nonlinearity must be one of"):
        F.rnn(**arrays(1), nonlinearity="elu")
