import numpy as np
import pytest

from jaxsid import DataError, Derivatives, Trajectory, stack_records


def test_runs_of_unequal_length_lie_end_to_end():
    data = Trajectory([[0, 1], [0, 2, 3]], [[5, 6], [7, 8, 9]], us=[[1, 1], [2, 2, 2]])
    assert data.ts.tolist() == [0, 1, 0, 2, 3] and data.run.tolist() == [0, 0, 1, 1, 1]
    assert data.xs.tolist() == [[5], [6], [7], [8], [9]] and data.us.shape == (5, 1)


def test_a_batch_may_share_its_times_and_mask_whole_rows():
    data = Trajectory(np.arange(3), np.ones((2, 3, 4)), mask=[[1, 1, 0], [1, 0, 0]])
    assert data.ts.tolist() == [[0, 1, 2]] * 2
    assert np.asarray(data.mask).sum(axis=2).tolist() == [[4, 4, 0], [4, 0, 0]]


def test_padding_repeats_the_last_time_and_is_masked():
    batch = stack_records(
        [Trajectory([0, 1], [5, 6]), Trajectory([0, 2, 3], [7, 8, 9], mask=[1, 0, 1])]
    )
    assert batch.ts.tolist() == [[0, 1, 1], [0, 2, 3]]
    assert np.asarray(batch.mask)[..., 0].tolist() == [[True, True, False], [True, False, True]]
    batch = stack_records([Derivatives([1], [2]), Derivatives([3, 4], [5, 6])])
    assert batch.mask.tolist() == [[True, False], [True, True]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Derivatives(np.ones((4, 2)), np.ones((4, 3))), r"\(4, 2\) and dxs \(4, 3\)"),
        (lambda: Derivatives(np.ones((4, 2)), np.ones((4, 2)), mask=[1, 0]), "mask has shape"),
        (lambda: Derivatives([[1, 2], [3]], [1, 2]), "rectangular"),
        (lambda: Derivatives([1j], [1]), "complex"),
        (lambda: Trajectory(np.arange(4), np.ones((2, 4))), "a row per sample"),
        (lambda: Trajectory(0.1, np.ones((4, 2))), "time of each sample"),
        (lambda: Trajectory([[0, 1], [0, 1]], [[1, 2]]), "lists 2 runs"),
        (lambda: Trajectory([[0], [0]], [[[1, 2]], [[1]]]), "same columns in xs"),
        (lambda: stack_records([Trajectory([0], [1]), Derivatives([0], [1])]), "one kind"),
    ],
)
def test_bad_shapes_are_named(build, message):
    with pytest.raises(DataError, match=message):
        build()
