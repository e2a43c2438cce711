"""The kernels that read and prepare batches, held to the NumPy and Python that run where they cannot."""

import io
import random
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

import jcaffe
from jcaffe.data import images
from jcaffe.data.jpeg import decode_jpeg
from jcaffe.data.lmdb_kernel import read_chunks
from jcaffe.data.order import RandomSource
from jcaffe.data.transform import Transform
from jcaffe.formats.database import open_database
from jcaffe.formats.datum import byte_record, parse_datum, raw_pixels
from jcaffe.kernels.cpu import processor
from tests.formats.test_lmdb import change, opened
from tests.stores import compiled, database_layer, in_tmp_path, noise, take, write_database  # noqa: F401

pytestmark = pytest.mark.skipif(not processor.host(), reason="the CPU's kernels do not run here")


def laid_out(generator, channels, height, width):
    """Returns random (channels, height, width) pixels: planar, interleaved or as a decoder packs them, and turned."""
    kind, is_turned, down, across = generator.integers([3, 2, 2, 2])
    pixels = generator.integers(256, size=(width, height, 4) if is_turned else (height, width, 4), dtype=np.uint8)
    planes = pixels.transpose(2, 0, 1)[2::-1] if channels == 3 else pixels.transpose(2, 0, 1)[:channels]
    planes = [planes, planes.copy(), planes.copy("F")][kind]
    return (planes.swapaxes(1, 2) if is_turned else planes)[:, :: 1 - 2 * down, :: 1 - 2 * across]


def test_the_resize_has_numpys_pixels():
    generator = np.random.default_rng(0)
    for _ in range(300):
        channels, *sizes = generator.choice([1, 3, 3, 4]), *generator.integers(1, generator.choice([6, 90]), 4)
        image = laid_out(generator, channels, *sizes[:2]).transpose(1, 2, 0)

        np.testing.assert_array_equal(
            images.resize(image, *sizes[2:], by_kernel=True), images.resize(image, *sizes[2:])
        )


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_the_transform_has_numpys_values(dtype, monkeypatch):
    generator = np.random.default_rng(0)
    for _ in range(300):
        shape = int(generator.choice([1, 3, 3, 4])), *generator.integers(1, 50, 2).tolist()
        mean, scale = (generator.random(generator.choice([1, shape[0]]), np.float32) for _ in range(2))
        mean = generator.random(shape, np.float32) if generator.integers(2) else mean
        crop = generator.integers(2) * generator.integers(1, min(shape[1:]) + 1)
        transform = Transform(255 * mean, scale, crop, *generator.integers(2, size=2).astype(bool))
        stored = noise(5, *shape) if generator.integers(2) else laid_out(generator, *shape)[None]
        rows = generator.integers(len(stored), size=generator.integers(1, 4))
        offsets = transform.crop_offsets(shape, generator.random((len(rows), 3)))
        found, expected = np.full((2, len(rows) + 2, *transform.shape(shape)), 7, dtype)  # with a guard on each side

        transform.fill(found[1:-1], stored, rows, offsets)
        with monkeypatch.context() as patch:
            patch.setattr(processor, "host", lambda: None)
            transform.fill(expected[1:-1], stored, rows, offsets)

        np.testing.assert_array_equal(found, expected)


def test_batches_are_the_same_without_the_kernels_and_however_many_are_read_at_once(monkeypatch):
    write_database("db", [noise(3, 20, 20 + number // 30, seed=number) for number in range(70)])
    net = compiled(database_layer(9, "crop_size: 17 mirror: true mean_value: [1, 2, 3] scale: 0.3"))
    found = take(net.batches(seed=2), 20, "data")

    monkeypatch.setattr(processor, "host", lambda: None)
    monkeypatch.setattr("jcaffe.data.image_feeds._READ_BYTES", 0)

    np.testing.assert_array_equal(found, take(net.batches(seed=2), 20, "data"))


@pytest.mark.parametrize("seed", [0, 7, -1, 2**32 - 1, 2**32, 2**40 + 3])
@pytest.mark.parametrize("numbers", [range(0, 900, 128), range(2**32 - 2, 2**32), range(2**32 - 1, 2**32 + 1)], ids=str)
def test_the_random_numbers_are_numpys(seed, numbers):
    source = RandomSource(seed, "data")
    expected = [source.generator("transform", number).random(100) for number in numbers]

    np.testing.assert_array_equal(source.uniform("transform", numbers, 100), expected)


def read(position, count):
    return [record for chunk in read_chunks(open_database("db", "lmdb"), position, count) for record in chunk.records()]


@pytest.mark.parametrize("version", [0, 1], ids=["LMDB 0.9", "LMDB 1.0"])
def test_the_records_are_lmdbs_from_any_position(version):
    with opened(lib_version=version) as environment:
        change(environment, 3000, seed=1)
        expected = change(environment, 3000)

    for position in (0, len(expected) - 1, 7 * len(expected) + 1234):
        assert read(position, 3000) == (expected * 10)[position : position + 3000]


def test_of_a_damaged_database_it_reads_only_what_the_plain_reader_does():
    with opened() as environment:
        count = len(change(environment, 100, sizes=(0, 30, 2500)))
    whole, chance, stopped = Path("db/data.mdb").read_bytes(), random.Random(0), 0
    nodes = [at - 8 for at in range(1, len(whole)) if whole[at - 1] != ord("k") and whole.startswith(b"k" * 99, at)]

    for _ in range(400):
        data = bytearray(whole)
        start, size = chance.choice([(chance.randrange(0, len(data), 4096), 40), (chance.choice(nodes), 8)])
        data[start + chance.randrange(size)] = chance.randrange(256)
        Path("db/data.mdb").write_bytes(data)
        try:
            database = open_database("db", "lmdb")
        except jcaffe.DataError:
            continue
        found = read(0, count)
        assert found == database.read(0, len(found))
        stopped += len(found) < count

    assert stopped > 50


def test_a_record_is_taken_for_raw_only_if_protobuf_agrees():
    chance, records = random.Random(0), []
    for _ in range(3000):
        label = chance.choice([0, 5, 300, -1, 2**31 - 1])
        record = bytearray(byte_record(noise(1, 2, chance.choice([1, 70])), label, chance.choice([None, False])))
        for _ in range(chance.randrange(3)):
            record[chance.randrange(-10, 10)] = chance.choice([0, 1, 0x28, 0x38, 0x80, 0xFF, chance.randrange(256)])
        records.append(bytes(record[: chance.choice([None, None, -1, 5])]))
    with lmdb.open("db", map_size=2**24) as environment, environment.begin(write=True) as transaction:
        transaction.cursor().putmulti([(b"%04d" % number, record) for number, record in enumerate(records)])

    (chunk,) = read_chunks(open_database("db", "lmdb"), 0, len(records))

    raw = np.flatnonzero(chunk.shapes[0])
    assert len(raw) > 400
    for row in raw:
        pixels = raw_pixels(datum := parse_datum(records[row]))
        assert (pixels.shape, datum.label, datum.encoded) == (tuple(chunk.shapes[:, row]), chunk.labels[row], False)
        assert chunk.buffer[chunk.starts[row] :][: pixels.size].tobytes() == datum.data


def test_a_record_that_is_larger_than_a_chunk_is_read_too():
    write_database("db", pixels := noise(2, 1, 2000, 2000))

    np.testing.assert_array_equal(take(compiled(database_layer(1)).batches(), 2, "data")[:, 0], pixels)


@pytest.mark.parametrize("colour", [True, False, None])
@pytest.mark.parametrize(
    ("mode", "side", "options"),
    [
        ("L", 37, {}),
        ("RGB", 37, {}),
        ("RGB", 37, {"subsampling": 0, "progressive": True}),
        ("RGB", 37, {"keep_rgb": True, "restart_marker_rows": 1}),
        ("RGB", 2100, {}),
    ],
    ids=["grey", "colour", "progressive", "rgb", "in several blocks"],
)
def test_an_ordinary_jpeg_has_the_pixels_of_the_general_decoder(mode, side, options, colour, monkeypatch):
    Image.fromarray(noise(30, 30, 3)).resize((side + 8, side)).convert(mode).save(
        file := io.BytesIO(), "JPEG", **options
    )
    assert decode_jpeg(file.getvalue(), colour is False, 2**24) is not None
    found = images.decode_image(file.getvalue(), colour)

    monkeypatch.setattr(images, "decode_jpeg", lambda *_: None)

    np.testing.assert_array_equal(found, images.decode_image(file.getvalue(), colour))
