import os
import random
from pathlib import Path

import pytest

import jcaffe
from jcaffe.formats.leveldb import Reader

plyvel = pytest.importorskip("plyvel", reason="plyvel has no wheel for this Python")


def much_changed(path, changes, **options):
    """Keys are put, put again and deleted in no order, and end in tables of several levels and in the log."""
    chance, expected = random.Random(0), {}
    for _ in range(3):
        with plyvel.DB(str(path), create_if_missing=True, write_buffer_size=2**16, **options) as store:
            for _ in range(changes):
                key = b"k%d" % chance.randrange(changes)
                if chance.random() < 0.2:
                    store.delete(key)
                    expected.pop(key, None)
                else:
                    expected[key] = chance.randbytes(8) * chance.choices([0, 3, 50, 9000], [5, 50, 44, 1])[0]
                    store.put(key, expected[key])
    return sorted(expected.items())


@pytest.mark.parametrize("options", [{}, {"compression": None, "bloom_filter_bits": 10}], ids=["snappy", "filtered"])
def test_the_latest_value_of_each_key_is_read_from_any_start(tmp_path, options):
    expected = much_changed(tmp_path, 1000, **options)

    reader = Reader(tmp_path)

    for start in (b"", b"k5", b"k500x", b"z"):
        assert list(reader.records(start)) == [record for record in expected if record[0] >= start]


@pytest.mark.parametrize("pattern", ["*.ldb", "*.log", "MANIFEST-*"])
@pytest.mark.parametrize("how", ["changed", "cut", "missing"])
def test_a_damaged_file_is_named(tmp_path, pattern, how):
    much_changed(tmp_path, 20)
    path = max(tmp_path.glob(pattern))
    data = path.read_bytes()
    os.remove(path)
    if how != "missing":
        Path(path).write_bytes(data[:-3] if how == "cut" else data[:20] + bytes([data[20] ^ 1]) + data[21:])

    with pytest.raises(jcaffe.DataError, match=path.stem):
        list(Reader(tmp_path).records(b""))
