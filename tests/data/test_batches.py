import gc
import threading

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.data.arrays import array_batches
from tests.stores import compiled, database_layer, in_tmp_path, noise, take, write_database  # noqa: F401

ROWS = {"label": np.arange(10)}


def test_a_batch_wraps_round_in_its_middle():
    assert take(array_batches(ROWS, 4), 3).tolist() == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1]]


def test_each_epoch_is_a_new_shuffle_of_all_rows():
    first, second = take(array_batches(ROWS, 4, shuffle=True), 5).reshape(2, 10).tolist()

    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert first != take(array_batches(ROWS, 10, shuffle=True, seed=1), 1)[0].tolist()


def test_start_and_share_pick_from_the_batches_of_one_unbroken_run():
    write_database("db", noise(7, 2, 6, 6))
    net = compiled(database_layer(3, "crop_size: 4 mirror: true"))
    whole = take(net.batches(seed=5), 16, "data")

    part = take(net.batches(seed=5, start=2, replicas=4, share=range(1, 3)), 2, "data")

    np.testing.assert_array_equal(part, [np.concatenate(whole[9:11]), np.concatenate(whole[13:15])])


def test_record_names_the_row_of_a_shuffled_share_even_after_closing():
    batches = array_batches(ROWS, 3, shuffle=True, start=10**9, replicas=4, share=range(2, 4))
    (labels,) = take(batches, 1)

    assert [batches.record(10**9, row) for row in range(6)] == [f"the arrays, row {label:.0f}" for label in labels]


def test_a_batch_is_float32_and_passes_through_jit():
    with array_batches({"x": noise(5, 2), "y": [True] * 5}, 2) as batches:
        batch = next(batches)

    assert {array.dtype for array in batch.values()} == {np.dtype("float32")}
    assert jax.jit(lambda batch: batch["y"].sum())(batch) == 2


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_the_threads_end_with_the_iterator(how):
    before = set(threading.enumerate())
    held = [array_batches({"x": np.zeros((1, 2**18))}, 2)]
    threads = set(threading.enumerate()) - before

    held[0].close() if how == "closed" else held.clear()
    gc.collect()

    for thread in threads:
        thread.join(30)
    assert threads
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"x": np.zeros((3, 2)), "y": np.zeros(4)}, {}, r'"x" \(3, 2\), "y" \(4,\)'),
        ({"x": np.zeros((0, 2))}, {}, "at least one"),
        ({"x": ["cat", "dog"]}, {}, "real numbers"),
        ({"x": [[1], [1, 2]]}, {}, "differ in shape"),
        (ROWS, {"replicas": 2, "share": range(1, 3)}, "share"),
        (ROWS, {"seed": jax.random.key(0)}, "seed must be an integer"),
    ],
    ids=["lengths", "empty", "text", "ragged", "share", "key"],
)
def test_bad_arguments_are_refused(arrays, options, message):
    with pytest.raises(jcaffe.DataError, match=message):
        array_batches(arrays, 2, **options)


def test_a_net_with_nothing_to_read_its_inputs_from_says_so():
    with pytest.raises(jcaffe.DataError, match=r'no Data.* "x"'):
        compiled('input: "x" input_shape { dim: 1 }').batches()


def test_batches_refuse_to_wait_for_threads_that_a_fork_left_behind(monkeypatch):
    batches = array_batches({"x": np.arange(4)}, 2)
    monkeypatch.setattr("os.getpid", lambda: -1)

    with pytest.raises(jcaffe.DataError, match="fork"):
        next(batches)
