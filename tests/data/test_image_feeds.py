import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import jcaffe
from jcaffe.data.feeds import check_classes_agree
from jcaffe.formats.blobs import write_blob
from jcaffe.formats.datum import byte_record, file_record, float_record
from jcaffe.formats.schema import Datum
from tests.stores import (
    compiled,
    data_layer,
    database_layer,
    each_backend,
    in_tmp_path,  # noqa: F401
    noise,
    png,
    take,
    write_database,
)


@each_backend
@pytest.mark.parametrize("length", [1, 63, 64, 65, 128, 200])
def test_any_batch_of_a_database_can_be_read_first(backend, length):
    write_database("db", noise(length, 1, 2, 2), backend)
    net = compiled(database_layer(50, backend=backend))

    for start in (0, 3, 10**7):
        assert take(net.batches(start=start), 3).ravel().tolist() == [(50 * start + n) % length for n in range(150)]


@each_backend
def test_two_nets_read_one_database_at_once(backend):
    write_database("db", noise(3, 1, 2, 2), backend)
    train, test = (compiled(database_layer(2, backend=backend), phase).batches() for phase in ("train", "test"))

    assert take(train, 2).tolist() == take(test, 2).tolist() == [[0, 1], [2, 0]]


def test_a_database_that_is_made_again_is_not_mistaken_for_the_one_still_open():
    write_database("db", noise(1, 1, 2, 2))
    with compiled(database_layer(2)).batches():
        shutil.rmtree("db")
        write_database("db", noise(2, 1, 2, 2))

        assert take(compiled(database_layer(2)).batches(), 1).tolist() == [[0, 1]]


def test_the_test_phase_crops_the_centre_of_the_image_and_of_the_mean():
    pixels, mean = noise(2, 3, 7, 8), noise(3, 7, 8, seed=1).astype(np.float32)
    write_database("db", pixels)
    write_blob("mean.binaryproto", mean[None])
    net = compiled(database_layer(2, 'crop_size: 4 scale: 0.5 mean_file: "mean.binaryproto"'), "test")

    np.testing.assert_array_equal(take(net.batches(), 1, "data")[0], (pixels - mean[None])[:, :, 1:5, 2:6] / 2)


def test_images_take_the_centre_of_a_larger_mean():
    pixels, mean = noise(2, 3, 4, 5), noise(3, 7, 8, seed=1).astype(np.float32)
    write_database("db", pixels)
    write_blob("mean.binaryproto", mean[None])
    net = compiled(database_layer(2, 'mean_file: "mean.binaryproto"'))

    np.testing.assert_array_equal(take(net.batches(), 1, "data")[0], pixels - mean[None, :, 1:5, 1:6])


@pytest.mark.parametrize("store", [np.asarray, float_record], ids=["in groups", "one by one"])
def test_training_draws_every_crop_and_mirror_and_the_mean_moves_with_them(store):
    pixels, mean = noise(2, 3, 4), noise(2, 3, 4, seed=1).astype(np.float32)
    write_database("db", [store(pixels)])
    write_blob("mean.binaryproto", mean[None])
    net = compiled(database_layer(100, 'crop_size: 2 mirror: true mean_file: "mean.binaryproto"'))

    first, second = take(net.batches(), 2, "data")

    windows = [(pixels - mean)[:, y : y + 2, x : x + 2] for y in range(2) for x in range(3)]
    assert {crop.tobytes() for crop in first} == {w[..., ::step].tobytes() for w in windows for step in (1, -1)}
    assert not np.array_equal(first, second)


def test_a_batch_is_the_same_however_its_records_are_stored():
    pixels, labels = noise(5, 3, 130, 130), [0, 127, 128, -1, 2**24]
    for side in (6, 16, 128):
        cut, found = pixels[:, :, :side, :side], []
        raw = list(map(byte_record, cut, labels))
        files = [file_record(png(each[::-1].transpose(1, 2, 0)), n) for each, n in zip(cut, labels, strict=True)]
        for records in (raw, files, [*raw[:2], *files[2:]]):
            write_database("db", records)
            with compiled(database_layer(7, "crop_size: 4 mirror: true mean_value: [1, 2, 3]")).batches() as batches:
                found.append(next(batches))
            shutil.rmtree("db")

        for batch in found:
            assert batch["label"].tolist() == labels + labels[:2]
            np.testing.assert_array_equal(batch["data"], found[0]["data"])


def test_float_records_take_a_mean_for_each_channel():
    write_database("db", [float_record(np.float32([[[0.5]], [[-3]]]))])
    net = compiled(database_layer(1, "mean_value: [1, 2] scale: 2"))

    assert take(net.batches(), 1, "data").ravel().tolist() == [-1, -10]


@pytest.mark.parametrize(
    ("stored", "setting", "expected"),
    [
        ([10, 20, 200], "", [200, 20, 10]),
        ([10, 20, 200, 7], "", [200, 20, 10, 7]),
        ([10, 20, 200], "force_gray: true", [37]),
        (9, "", [9]),
        (9, "force_color: true", [9, 9, 9]),
    ],
    ids=["bgr", "bgra", "force_gray", "grey", "force_color"],
)
def test_an_encoded_record_keeps_its_channels_unless_they_are_forced(stored, setting, expected):
    write_database("db", [file_record(png(np.uint8([[stored]])), 0)])

    assert take(compiled(database_layer(1, setting)).batches(), 1, "data").ravel().tolist() == expected


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"\xff\xff\xff", "not a Datum"),
        (b"", "holds 0 values"),
        (byte_record(noise(1, 2, 2), 0).replace(b"\x10\x02", b"\x10\x03", 1), r"\(1, 3, 2\), but holds 4"),
        (byte_record(noise(1, 2, 2), 0)[:-3], "not a Datum"),
        (Datum(channels=2**27, height=2**27, width=2**27, data=b"1234").SerializeToString(), "but holds 4"),
        (file_record(png(noise(2, 2))[:45], 0), "cannot be read as an image"),
        (byte_record(noise(1, 1, 4), 0), r"\(1, 1, 4\), but the first record has \(1, 2, 2\)"),
    ],
    ids=["garbage", "empty", "short", "cut", "huge", "truncated image", "other shape"],
)
def test_a_bad_record_is_named_when_its_batch_is_reached(bad, message):
    write_database("db", [*noise(3, 1, 2, 2), bad])

    with compiled(database_layer(2)).batches() as batches:
        assert next(batches)["label"].tolist() == [0, 1]
        with pytest.raises(jcaffe.DataError, match=f'db, key "0003": .*{message}'):
            next(batches)


def test_sizes_may_differ_under_a_crop_or_in_a_batch_of_one():
    write_database("db", [noise(1, 3, 3), noise(1, 4, 5)])

    assert take(compiled(database_layer(2, "crop_size: 3")).batches(), 1, "data").shape == (1, 2, 1, 3, 3)
    assert take(compiled(database_layer(1)).batches(start=1), 1, "data").shape == (1, 1, 1, 4, 5)
    with pytest.raises(jcaffe.DataError, match='key "0001"'):
        take(compiled(database_layer(1)).batches(replicas=2), 1)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("crop_size: 5", "smaller than the crop_size"),
        ("mean_value: [1, 2]", "mean is for 2 channels"),
        ('mean_file: "mean.binaryproto"', r"mean image has only \(3, 5, 3\)"),
        ('mean_file: "mean.binaryproto" mean_value: 1', "both"),
    ],
    ids=["crop", "mean values", "mean image", "two means"],
)
def test_a_transform_that_does_not_fit_is_refused_at_compile_time(transform, message):
    write_database("db", noise(1, 3, 4, 4))
    write_blob("mean.binaryproto", np.zeros((1, 3, 5, 3)))

    with pytest.raises(jcaffe.Error, match=f'layer "source".*{message}'):
        compiled(database_layer(1, transform))


def test_a_database_that_is_empty_truncated_or_of_the_other_kind_is_refused():
    write_database("db", [])
    with pytest.raises(jcaffe.DataError, match="no records"):
        compiled(database_layer(1))
    with pytest.raises(jcaffe.DataError, match="Set the backend to LMDB"):
        compiled(database_layer(1, backend="leveldb"))

    shutil.rmtree("db")
    write_database("db", noise(100, 3, 20, 20))
    os.truncate("db/data.mdb", 2**16)
    with pytest.raises(jcaffe.DataError, match="truncated"):
        compiled(database_layer(1))


def listed(text, settings=""):
    """A layer over the images "0 a.png" to "5 a.png", in which every value is the image's number."""
    os.makedirs("images", exist_ok=True)
    for number in range(6):
        Path(f"images/{number} a.png").write_bytes(png(np.full((3, 4, 3), number, np.uint8)))
    Path("list.txt").write_bytes(text.encode())
    return data_layer("ImageData", f'image_data_param {{ source: "list.txt" root_folder: "images/" {settings} }}')


SIX = "".join(f"{number} a.png {number}\n" for number in range(6))


def test_a_list_may_have_a_bom_crlf_tabs_and_blank_lines():
    layer = listed(
        "\ufeff2 a.png\t7\r\n\r\n1 a.png  -1 \r\n", "batch_size: 3 is_color: false new_height: 2 new_width: 5"
    )

    with compiled(layer).batches() as batches:
        batch = next(batches)

    assert batch["label"].tolist() == [7, -1, 7]
    np.testing.assert_array_equal(batch["data"], [np.full((1, 2, 5), value) for value in (2, 1, 2)])
    assert batches.record(0, 1) == "list.txt:3 (1 a.png)"


def test_a_list_may_name_its_images_with_backslashes():
    layer = listed("..\\images\\4 a.png 1\nC:\\images\\4 a.png 1", "")

    assert take(compiled(layer).batches(), 1, "data").max() == 4
    with pytest.raises(jcaffe.DataError, match=r"list\.txt:2: .*backslash"):
        take(compiled(layer).batches(), 2)


def test_shuffled_images_keep_their_labels():
    net = compiled(listed(SIX, "batch_size: 6 shuffle: true"))
    labels = take(net.batches(), 3)

    np.testing.assert_array_equal(take(net.batches(), 3, "data")[:, :, 0, 0, 0], labels)
    assert len({tuple(epoch) for epoch in labels.tolist()}) == 3


def test_rand_skip_starts_anywhere_below_it():
    net = compiled(listed(SIX, "batch_size: 2 rand_skip: 3"))

    assert {tuple(take(net.batches(seed=seed), 1)[0]) for seed in range(20)} == {(0, 1), (1, 2), (2, 3)}


def test_files_beside_the_definition_are_found_from_another_folder(tmp_path, monkeypatch):
    Path("net.prototxt").write_text(listed(SIX, "batch_size: 2"))
    monkeypatch.chdir(tmp_path.parent)

    assert take(jcaffe.compile(tmp_path / "net.prototxt").batches(), 1).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [("gone.png 1", "images/gone.png: cannot be read"), ("1 a.png cat", "expected an image and a whole number")],
    ids=["missing image", "no label"],
)
def test_a_bad_line_of_a_list_is_named(line, message):
    with pytest.raises(jcaffe.DataError, match=f"list.txt:7: {message}"):
        take(compiled(listed(SIX + line)).batches(), 7)


def write_class_folders(root, classes):
    for label, name in enumerate(classes):
        os.makedirs(f"{root}/{name}")
        for number in range(4):
            Path(f"{root}/{name}/{number}.png").write_bytes(png(np.full((2, 2), label, np.uint8)))
    return compiled(data_layer("ImageData", f'image_data_param {{ source: "{root}" batch_size: {4 * len(classes)} }}'))


def test_class_folders_are_numbered_by_name_and_always_mixed():
    net = write_class_folders("train", "abc")

    (labels,) = take(net.batches(), 1).tolist()

    assert take(net.batches(), 1, "data")[0, :, 0, 0, 0].tolist() == labels
    assert labels != sorted(labels) == [0] * 4 + [1] * 4 + [2] * 4


def test_class_folders_that_number_their_classes_differently_are_refused():
    train, test = write_class_folders("train", "abc"), write_class_folders("test", "ac")

    with pytest.raises(jcaffe.DataError, match='Class 1 is "b" in train, but "c" in test'):
        check_classes_agree(train.graph, [test.graph])
