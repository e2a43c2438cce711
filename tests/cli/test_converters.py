import argparse
import gzip
import os
import struct
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jcaffe
from jcaffe.cli import flags, main
from jcaffe.data.images import decode_image
from jcaffe.formats.datum import raw_pixels
from jcaffe.formats.schema import BlobProto
from tests.stores import (
    database_layer,
    each_backend,
    in_tmp_path,  # noqa: F401
    noise,
    png,
    read_database,
    write_database,
)


def run(command):
    return main(command.split())


@pytest.fixture
def images():
    """Eight RGB images in two class folders, and their list."""
    found = {f"{'ab'[number // 4]}/{number}.png": noise(4, 6, 3, seed=number) for number in range(8)}
    for name, pixels in found.items():
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).write_bytes(png(pixels))
    Path("list.txt").write_text("".join(f"{name} {number}\n" for number, name in enumerate(found)))
    return found


@pytest.mark.parametrize(
    ("words", "value"),
    [("", False), ("--on", True), ("-on=True", True), ("--on --on=false", False), ("-on -noon", False)],
)
def test_a_switch_is_spelt_as_in_gflags_and_leaves_the_next_word(words, value):
    parser = argparse.ArgumentParser()
    flags.switch(parser, "on", "")
    parser.add_argument("next")

    assert vars(parser.parse_args([*words.split(), "true"])) == {"on": value, "next": "true"}


@each_backend
def test_convert_imageset_stores_bgr_planes_under_numbered_keys(images, backend):
    assert run(f"convert_imageset root/ list.txt --backend={backend} db") == 0

    stored = read_database("db", backend)
    assert list(stored) == [f"{number:08d}_{name}" for number, name in enumerate(images)]
    assert [datum.label for datum in stored.values()] == list(range(8))
    for datum, rgb in zip(stored.values(), images.values(), strict=True):
        np.testing.assert_array_equal(raw_pixels(datum), rgb.transpose(2, 0, 1)[::-1])


def test_an_lmdb_has_the_file_format_that_caffe_reads(images):
    run("convert_imageset root list.txt db")

    assert struct.unpack_from("<II", Path("db/data.mdb").read_bytes(), 16) == (0xBEEFC0DE, 1)


def test_encoded_keeps_a_file_as_it_is_unless_it_must_change(images):
    run("convert_imageset --encoded root list.txt same")
    run("convert_imageset --encode_type=jpg --gray --resize_height=8 --resize_width=5 root list.txt changed")

    same, changed = (read_database(name)["00000000_a/0.png"] for name in ("same", "changed"))
    assert same.encoded
    assert same.data == Path("root/a/0.png").read_bytes()
    assert changed.data.startswith(b"\xff\xd8")
    assert decode_image(changed.data, None).shape == (8, 5, 1)


def test_class_folders_are_numbered_by_name_and_mixed(images, caplog):
    for stray in ("root/a/notes.txt", "root/a/._0.png", "root/README"):
        Path(stray).write_text("no image")
    run("convert_imageset root mixed")
    run("convert_imageset -noshuffle root plain")

    mixed, plain = ([(key[9:], datum.label) for key, datum in read_database(db).items()] for db in ("mixed", "plain"))
    assert plain == sorted(mixed) == [(name, "ab".index(name[0])) for name in images]
    assert mixed != plain
    assert Path("mixed/labels.txt").read_text() == "a\nb\n"
    assert 'not images in a class folder: 2, ending in "", ".txt".' in caplog.text


def test_an_empty_class_folder_holds_its_place(images):
    os.mkdir("root/aa")

    assert run("convert_imageset -noshuffle root db") == 0

    assert [datum.label for datum in read_database("db").values()] == [0] * 4 + [2] * 4
    assert Path("db/labels.txt").read_text() == "a\naa\nb\n"


def test_labels_numbers_the_class_folders(images):
    Path("names.txt").write_bytes(b"\xef\xbb\xbfb\r\nabsent\r\n\r\na \r\n")

    assert run("convert_imageset -labels names.txt root db") == 0

    assert {(key[9], datum.label) for key, datum in read_database("db").items()} == {("b", 0), ("a", 2)}
    assert Path("db/labels.txt").read_text() == "b\nabsent\na\n"


@pytest.mark.parametrize(
    ("names", "source", "message"),
    [("a", "", 'name "b"'), ("a\nb\na", "", 'name "a"'), ("a\nb", "list.txt", "list.txt:3: the label is 2")],
    ids=["missing", "twice", "too-few"],
)
def test_labels_must_cover_the_classes(images, names, source, message, capsys):
    Path("names.txt").write_text(names)

    assert run(f"convert_imageset -labels names.txt root {source} db") == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("pixels", [np.float32([[0.1, 0.9]]), np.int32([[-5, 70000]])], ids=["float", "wide"])
def test_an_image_whose_pixels_are_no_bytes_or_words_is_refused(images, pixels, capsys):
    Image.fromarray(pixels).save("root/a/depth.tif")

    assert run("convert_imageset root db") == 1
    assert f"depth.tif: its pixels are {pixels.dtype}" in capsys.readouterr().err


def test_a_missing_image_leaves_no_database_unless_it_may_be_skipped(images, capsys):
    os.remove("root/b/5.png")

    assert run("convert_imageset root list.txt db") == 1
    assert "list.txt:6: root/b/5.png" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["list.txt", "root"]

    assert run("convert_imageset -skip_unreadable root list.txt db") == 0
    assert [datum.label for datum in read_database("db").values()] == [0, 1, 2, 3, 4, 6, 7]


def test_check_size_names_the_odd_image(images, capsys):
    Path("root/a/2.png").write_bytes(png(noise(6, 4, 3)))

    assert run("convert_imageset --check_size root list.txt db") == 1
    assert "list.txt:3: a/2.png" in capsys.readouterr().err


def test_an_existing_database_is_never_replaced(images, capsys):
    write_database("db", noise(1, 1, 1, 1))

    assert run("convert_imageset root list.txt db") == 1
    assert "already exists" in capsys.readouterr().err
    assert list(read_database("db")) == ["0000"]


def write_idx(pack=bytes, count=2):
    Path("images").write_bytes(pack(struct.pack(">4I", 2051, count, 1, 3) + b"abcdef"))
    Path("labels").write_bytes(pack(struct.pack(">2I", 2049, 2) + bytes([7, 0])))


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
def test_convert_mnist_data_writes_caffes_very_bytes(pack):
    write_idx(pack)

    assert run("convert_mnist_data images labels db") == 0

    assert {key: datum.SerializeToString() for key, datum in read_database("db").items()} == {
        "00000000": b"\x08\x01\x10\x01\x18\x03\x22\x03abc\x28\x07",
        "00000001": b"\x08\x01\x10\x01\x18\x03\x22\x03def\x28\x00",
    }


def test_swapped_or_truncated_idx_files_are_refused(capsys):
    write_idx(count=3)

    assert run("convert_mnist_data labels images db") == run("convert_mnist_data images labels db") == 1

    swapped, truncated = capsys.readouterr().err.splitlines()
    assert "images first" in swapped
    assert "holds 6 values" in truncated


def test_convert_cifar_data_makes_both_databases_or_neither():
    rows = noise(6, 3073)
    for number, row in enumerate(rows[:5], start=1):
        row.tofile(f"data_batch_{number}.bin")
    assert run("convert_cifar_data . . lmdb") == 1
    assert len(os.listdir()) == 5

    rows[5].tofile("test_batch.bin")
    assert run("convert_cifar_data . . lmdb") == 0

    train, test = read_database("cifar10_train_lmdb"), read_database("cifar10_test_lmdb")
    assert [*train, *test] == ["00000", "00001", "00002", "00003", "00004", "00000"]
    assert b"".join(bytes([datum.label]) + datum.data for datum in [*train.values(), *test.values()]) == rows.tobytes()


@each_backend
def test_compute_image_mean_writes_the_older_shape_fields(backend, capsys):
    write_database("db", np.uint8([[[[0, 255]], [[1, 1]]], [[[1, 255]], [[3, 5]]]]), backend)

    assert run(f"compute_image_mean db -backend {backend} mean.binaryproto") == 0

    expected = BlobProto(num=1, channels=2, height=1, width=2, data=[0.5, 255, 2, 3])
    assert BlobProto.FromString(Path("mean.binaryproto").read_bytes()) == expected
    assert "mean_value channel [1]: 2.5" in capsys.readouterr().out


def test_compute_image_mean_names_a_record_of_another_shape(capsys):
    write_database("db", [noise(1, 2, 3), noise(1, 3, 2)])

    assert run("compute_image_mean db") == 1
    assert 'db, key "0001"' in capsys.readouterr().err


def test_extract_features_stores_one_float_record_for_each_sample():
    pixels = noise(3, 1, 2, 2)
    write_database("db", pixels)
    Path("net.prototxt").write_text(
        database_layer(2)
        + """layer { name: "ip" type: "InnerProduct" bottom: "data" top: "sum"
                     inner_product_param { num_output: 2 weight_filler { value: 1 } } }"""
    )
    net = jcaffe.compile("net.prototxt")
    net.save_weights("net.caffemodel", *net.init(jax.random.key(0)))

    assert run("extract_features net.caffemodel net.prototxt sum,label sums,labels 2 lmdb GPU 0") == 0

    sums, labels = read_database("sums"), read_database("labels")
    assert list(sums) == [f"{number:010d}" for number in range(4)]
    assert [raw_pixels(datum).tolist() for datum in sums.values()] == [[[[pixels[n].sum()]]] * 2 for n in (0, 1, 2, 0)]
    assert [datum.float_data[0] for datum in labels.values()] == [0, 1, 2, 0]


def test_upgrade_net_proto_text_writes_the_current_form():
    Path("old.prototxt").write_text("""
        name: "old" input: "x" input_dim: [1, 2, 3, 4]
        layers { name: "ip" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 2 }
    """)

    assert run("upgrade_net_proto_text old.prototxt new.prototxt") == 0

    assert " ".join(Path("new.prototxt").read_text().split()) == (
        'name: "old" layer { name: "input" type: "Input" top: "x" input_param { shape { dim: 1 dim: 2 dim: 3 dim: 4 } '
        '} } layer { name: "ip" type: "InnerProduct" bottom: "x" top: "y" param { lr_mult: 2.0 } }'
    )


def test_the_converters_start_without_jax():
    names = ("convert_imageset", "convert_mnist_data", "convert_cifar_data", "compute_image_mean")
    code = f"import sys, {', '.join(f'jcaffe.cli.commands.{name}' for name in names)}; print('jax' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_mean_never_replaces_a_file_of_its_database(capsys):
    write_database("db", noise(2, 1, 2, 2))

    assert run("compute_image_mean db db/data.mdb") == 1
    assert "database's folder" in capsys.readouterr().err
    assert len(read_database("db")) == 2
