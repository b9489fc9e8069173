import numpy as np
import pytest

from labkit.inputs import generate

SPARSE = (generate.scattered, generate.clustered, generate.skewed)


def test_dense_is_seeded_and_like_the_courses():
    a = generate.dense(30, 20)
    assert (a.shape, a.dtype, set(a.flat)) == ((30, 20), np.int32, set(range(1, 11)))
    assert (a == generate.dense(30, 20)).all()
    assert (a != generate.dense(30, 20, seed=1)).any()


@pytest.mark.parametrize("make", SPARSE)
def test_sparse_ones_are_seeded_and_like_the_courses(make):
    m = make(64, 96, 0.25, block=4)
    assert (m.shape, m.block, m.dtype, m.nnz) == ((64, 96), (4, 4), np.int32, 1536)
    assert set(m.to_dense().flat) == set(range(11))
    assert (m.to_dense() == make(64, 96, 0.25, block=4).to_dense()).all()
    assert (m.to_dense() != make(64, 96, 0.25, block=4, seed=1).to_dense()).any()


@pytest.mark.parametrize("make", [generate.scattered, generate.skewed])
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 2), (101, 67)])
@pytest.mark.parametrize("density", [0, 0.01, 0.5, 0.99, 1])
def test_the_count_is_exact(make, shape, density):
    assert make(*shape, density).nnz == round(shape[0] * shape[1] * density)


def test_scattered_favours_no_place():
    hits = sum(generate.scattered(4, 5, 0.25, seed=seed).to_dense() != 0 for seed in range(400))
    assert abs(hits - 100).max() < 35  # four standard deviations


def test_clusters_are_full_and_aligned():
    m = generate.clustered(128, 256, 0.1, cluster=8, block=8)
    assert (m.fill, len(m.blocks)) == (1, 51)
    assert generate.clustered(64, 64, 0.001).nnz == 256
    assert generate.clustered(5, 50, 1).nnz == 250
    assert generate.clustered(100, 100, 0.9).nnz == pytest.approx(9000, abs=128)


@pytest.mark.parametrize("density", [0.01, 0.1, 0.3, 0.5])
@pytest.mark.parametrize("block", [1, 2, 4])
def test_the_first_of_two_threads_gets_most_of_a_skewed_matrix(density, block):
    m = generate.skewed(256, 512, density, block=block)
    assert 0.85 < m.row_ptr[m.block_rows // 2] / len(m.blocks) < 0.9


@pytest.mark.parametrize("make", SPARSE)
def test_a_vast_one_needs_no_dense_temporary(make):
    assert make(10**6, 10**6, 2.56e-8).nnz == 25_600


@pytest.mark.parametrize("make", SPARSE)
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0, 4, 0.5), "rows"),
        ((4, 4, 10), "density"),
        ((4, 4, np.nan), "density"),
        ((10**6, 10**6, 1), "values"),
    ],
)
def test_bad_arguments_are_named(make, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make(*arguments)
