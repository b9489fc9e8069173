import itertools
from collections import OrderedDict

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labkit as lk
from labkit.measure import sampling
from labkit.measure.cache_model import Level
from labkit.measure.misses import access_maps, cache_misses
from labkit.runtime.memory import aligned_copy
from labkit.textbook import conv, gemm, spmm, transpose

SMALL = [lk.Cache(1024, 4), lk.Cache(8192, 8)]
KINDS = ["compulsory", "capacity", "conflict"]


def squares(n, count=3):
    return [np.ones((n, n), np.int32) for _ in range(count)]


def l1(kernel, *args, **options):
    return cache_misses(kernel, *args, caches=SMALL[:1], by_array=True, **options).set_index("array")


def plain_lru(addresses, cache):
    """The position and kind of each miss."""
    count = cache.size // cache.line
    sets, whole, seen = [OrderedDict() for _ in range(count // cache.ways)], OrderedDict(), set()

    def hit(lines, line, room):
        found = lines.pop(line, False)
        lines[line] = True
        if len(lines) > room:
            lines.popitem(last=False)
        return found

    for position, line in enumerate(address // cache.line for address in addresses):
        would_fit = hit(whole, line, count)
        if not hit(sets[line % len(sets)], line, cache.ways):
            yield position, "conflict" if would_fit else "capacity" if line in seen else "compulsory"
        seen.add(line)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.integers(0, 127), min_size=30), st.integers(1, 3), st.integers(1, 4), st.integers(0, 30))
def test_a_level_is_a_plain_lru_cache(addresses, sets, ways, split):
    cache = lk.Cache(sets * ways * 16, ways, 16)
    level, got = Level(cache, 128), []
    for start, stop in ((0, split), (split, None)):
        positions, kinds = level.feed(np.array(addresses[start:stop], np.int64))
        got += [(start + position, KINDS[kind - 1]) for position, kind in zip(positions, kinds, strict=True)]
    assert got == list(plain_lru(addresses, cache))


def test_both_levels_agree_with_a_product_traced_by_hand():
    n = 32
    a, b, c = (i * (4 * n * n + 5 * 64) for i in range(3))
    addresses = []
    for i, j in itertools.product(range(n), repeat=2):
        reads = [x for k in range(n) for x in (a + 4 * (i * n + k), b + 4 * (k * n + j))]
        addresses += [c + 4 * (i * n + j), *reads, c + 4 * (i * n + j)]
    caches = [lk.Cache(3072, 3, 32), lk.Cache(4096, 2, 64)]
    table = cache_misses(gemm.inner, *squares(n), caches=caches, work=n**3)
    for row, cache in zip(table.itertuples(), caches, strict=True):
        positions, kinds = zip(*plain_lru(addresses, cache), strict=True)
        assert (row.accesses, row.misses, row.simulated) == (len(addresses), len(kinds), 1)
        assert [row.compulsory, row.capacity, row.conflict] == [kinds.count(kind) for kind in KINDS]
        assert row.per_multiply_add == len(kinds) / n**3
        addresses = [addresses[position] for position in positions]


def test_closed_forms():
    n, lines = 48, 48 * 48 // 16
    table = l1(gemm.gustavson, *squares(n))
    assert table.accesses.tolist() == [n**2, n**3, 2 * n**3]
    assert table.compulsory.tolist() == [lines] * 3
    assert table.capacity.tolist() == [0, (n - 1) * lines, 0]
    assert l1(transpose.naive, *squares(n, 2)).misses.tolist() == [n * n, lines]


def test_a_warm_run_misses_only_what_does_not_fit():
    first, second = cache_misses(gemm.gustavson, *squares(24), caches=SMALL, warm=True).itertuples()
    assert first.capacity >= 24 * 36
    assert first.compulsory == second.misses == 0


def test_arrays_are_left_alone_and_their_real_addresses_do_not_matter():
    tables = [cache_misses(gemm.inner, *(arrays := squares(20)), caches=SMALL) for _ in range(4)]
    assert all(table.equals(tables[0]) for table in tables)
    assert all((array == 1).all() for array in arrays)
    for copies in [list(map(aligned_copy, arrays)) for _ in range(8)]:  # each at another offset in its memory
        assert cache_misses(gemm.inner, *copies, caches=SMALL).equals(tables[0])


@numba.njit
def total(row, start=0.0):
    for value in row:
        start += value
    return start


@numba.njit(parallel=True)
def medley(cube, pair, out):
    left, right = pair
    if out is None:
        return
    for i in numba.prange(len(cube)):
        out[i] = total(cube[i, :, -1]) + cube[i][0][0] + cube.T[0, 0, i]
    for i, (x, y) in enumerate(zip(left, right)):  # noqa: B905
        out[i] += x * y
    for row in cube.reshape(-1, 4):
        row[1:] = 0


def test_slices_iteration_helpers_and_tuples_are_followed():
    vectors = np.ones((2, 2))
    table = l1(medley, np.ones((2, 3, 4)), (vectors[0], vectors[1, ::-1]), np.zeros(2))
    assert table.accesses.to_dict() == {"cube": 2 * 5 + 6 * 3, "pair[0]": 2, "pair[1]": 2, "out": 6}


@numba.njit
def copy(source, target):
    target[:] = source


def test_views_of_one_buffer_share_its_lines():
    buffer = np.zeros(64)
    table = l1(transpose.naive, buffer.reshape(8, 8), buffer.reshape(8, 8).T)
    assert table.loc["a, t", ["accesses", "misses"]].tolist() == [128, 8]
    with pytest.raises(ValueError, match="overlapping slices"):
        l1(copy, buffer[::2], buffer[1::2])
    assert l1(copy, buffer[7:9], np.zeros(4)[::2]).misses.tolist() == [2, 1]
    assert l1(copy, np.broadcast_to(1.0, 64), buffer).misses.tolist() == [1, 8]


TABLE = np.ones(4)
UNFOLLOWED = {
    r"dot\(\)": lambda a: np.dot(a, a),
    r"\.sum": lambda a: a.sum(),
    r"zeros\(\)": lambda a: np.zeros(3)[0],
    r"max\(\)": lambda a: max(a),
    "operator on whole arrays": lambda a: a + a,
    "indexing by an array": lambda a: a[a],
    "a global array": lambda a: TABLE[0],
    "a list": lambda a: [a[0]][0],
}


@pytest.mark.parametrize("name", UNFOLLOWED)
def test_what_cannot_be_followed_is_named(name):
    inner = numba.njit(UNFOLLOWED[name])
    with pytest.raises(ValueError, match=f"cannot follow .*{name} in <lambda>, line"):
        cache_misses(inner, np.zeros(4, int if "indexing" in name else float))


def test_candidates_cases_and_phases():
    a, b, c = squares(20)
    case = lk.Case("", (a, b), expect=c, work=8000)
    direct = cache_misses(gemm.tiled_inner, a, b, c, 8, (0, 20), work=8000)
    assert cache_misses(lk.Candidate(gemm.tiled_inner, tile=8, threads=2), case).equals(direct)
    assert l1(lk.Candidate(phases=gemm.plan_inner_preferred), case).accesses.to_dict() == {
        "a (transpose)": 400,
        "t (transpose), b (multiply)": 400 + 8000,
        "a (multiply)": 8000,
        "c (multiply)": 800,
    }
    assert l1(lk.Candidate(total, start=1.0), np.ones(5)).accesses.tolist() == [5]


def test_rows_left_out_are_found_even_when_the_last_array_is_scratch():
    image, weights, out = (
        np.ones((9, 12), np.float32),
        np.ones((3, 3), np.float32),
        np.zeros((9, 12), np.float32),
    )
    job = conv.plan_line_buffer(image, weights, "reflect", out)["filter"]
    assert l1(job.kernel, *job.arguments).accesses["out"] == out.size
    with pytest.raises(TypeError, match="pass `rows`"):
        cache_misses(numba.njit(lambda a, rows: a[0]), np.ones(3))


@pytest.mark.parametrize(
    ("caches", "message"),
    [
        ([], "one or more"),
        (lk.Cache(1024, 4), "list of lk.Cache"),
        ([lk.Cache(1000, 4)], "multiple of ways"),
        ([lk.Cache(1024, 0)], "ways must be at least 1"),
        ([lk.Cache(960, 4, 48)], "power of two"),
        ([lk.Cache(1024, 4), lk.Cache(4096, 4, 32)], "never shrink"),
    ],
)
def test_impossible_caches_are_refused(caches, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cache_misses(total, np.ones(3), caches=caches)


def test_bad_calls_are_refused():
    with pytest.raises(TypeError, match="must be a Numba function"):
        cache_misses(np.sum, np.ones(3))
    with pytest.raises(TypeError, match="row must be a number, an array"):
        cache_misses(total, [1.0])
    with pytest.raises(TypeError, match="missing a required argument: 'c'"):
        cache_misses(gemm.inner, *squares(2, 2))
    with pytest.raises(ValueError, match="work must be"):
        cache_misses(total, np.ones(3), work=0)
    with pytest.raises(ValueError, match="none among the kernel's arguments"):
        cache_misses(total, (1.0, 2.0))
    with pytest.raises(IndexError):
        cache_misses(gemm.inner, *squares(2), (0, 3))


def skewed_product():
    rng = np.random.default_rng(0)
    a = (rng.random((200, 200)) < np.linspace(0.5, 0.05, 200)[:, None]).astype(np.int32)
    return lk.Candidate(phases=spmm.plan), lk.BSR.from_matrix(a, 1), squares(200)[0]


@pytest.mark.parametrize(
    "problem",
    [
        lambda: (lk.Candidate(gemm.outer), *squares(200, 2)),
        lambda: (lk.Candidate(gemm.tiled_inner, tile=8), *squares(200, 2)),
        lambda: (lk.Candidate(phases=gemm.plan_inner_preferred), *squares(200, 2)),
        skewed_product,
    ],
)
def test_a_sample_stands_for_the_whole(problem, monkeypatch):
    monkeypatch.setattr(sampling, "EFFORT", 8_000_000)
    caches = [lk.Cache(4096, 4), lk.Cache(32768, 8), lk.Cache(1 << 20, 16)]
    part, whole = (
        cache_misses(*problem(), expect=squares(200)[0], caches=caches, sample=s) for s in (True, False)
    )
    assert part.simulated[0] < 0.5 < whole.simulated[0]
    assert part.accesses[0] == pytest.approx(whole.accesses[0], abs=3)
    assert part.misses.tolist() == pytest.approx(whole.misses.tolist(), rel=0.03)


def test_a_warm_sample_knows_that_b_stays_in_the_cache(monkeypatch):
    monkeypatch.setattr(sampling, "EFFORT", 30_000_000)
    table = cache_misses(
        gemm.gustavson, *squares(256), caches=[lk.Cache(320 << 10, 20)], warm=True, by_array=True
    )
    assert table.simulated[0] < 0.5
    assert table.misses.tolist() == pytest.approx([4096, 0, 4096], rel=0.03)


def test_a_level_that_the_sample_does_not_fill_is_nan(monkeypatch):
    monkeypatch.setattr(sampling, "EFFORT", 1_000_000)
    table = cache_misses(
        gemm.tiled_inner, *squares(512), 8, (0, 512), caches=[SMALL[0], lk.Cache(1 << 20, 16)]
    )
    assert table.misses.isna().tolist() == [False, True]


@numba.njit
def by_rows_then_columns(a):
    for i in range(len(a)):
        for j in range(len(a)):
            a[i, j] = 0
    for i in range(len(a)):
        for j in range(len(a)):
            a[j, i] = 1


def test_a_run_that_changes_course_is_simulated_whole(monkeypatch):
    monkeypatch.setattr(sampling, "EFFORT", 300_000)
    row = l1(by_rows_then_columns, *squares(512, 1)).loc["a"]
    assert (row.simulated, row.misses) == (1, 512**2 // 16 + 512**2)


def test_maps_show_when_and_how_each_element_was_used():
    a, t = squares(48, 2)
    maps = access_maps(transpose.naive, a, t, caches=SMALL, until=0.5)
    order = 2.0 * np.arange(48 * 48).reshape(48, 48)
    order[24:] = np.nan
    np.testing.assert_array_equal(maps["a"].first, order.T)
    np.testing.assert_array_equal(maps["t"].first, order + 1)
    np.testing.assert_array_equal(maps["a"].misses, order.T >= 0)
    np.testing.assert_array_equal(maps["t"].misses, order % 32 == 0)
    assert (access_maps(gemm.gustavson, *squares(5))["c"].accesses == 10).all()
    assert not access_maps(gemm.gustavson, *squares(5), warm=True)["b"].misses.any()
    with pytest.raises(ValueError, match="small problems"):
        access_maps(gemm.gustavson, *squares(200))


@numba.njit
def chase(links, out):
    at = steps = 0
    while links[at]:
        links[at], at = 0, links[at]
        steps += 1
    out[steps] = 1


def test_values_steer_a_kernel_as_they_do_in_a_real_run():
    links = np.array([2, 0, 3, 1])
    assert l1(chase, links, np.zeros(4)).accesses.tolist() == [4 + 3 + 3, 1]
    assert links.tolist() == [2, 0, 3, 1]
