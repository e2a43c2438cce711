import random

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


def spoil(folder, pattern, change):
    """Changes the bytes of the last file that matches, or removes it if `change` is None."""
    path = max(folder.glob(pattern))
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    return path


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 0x40]) + data[at:][1:]


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        *((pattern, flip(20)) for pattern in ("*.ldb", "*.log", "MANIFEST-*")),
        ("*.log", flip(5)),  # the length of the first record, which then runs past the end as a torn one does
        ("*.log", flip(-1)),
        ("*.ldb", lambda data: data[:-3]),
        ("*.ldb", None),
        ("MANIFEST-*", None),
    ],
)
def test_a_damaged_file_is_named(tmp_path, pattern, change):
    much_changed(tmp_path, 20)
    path = spoil(tmp_path, pattern, change)

    with pytest.raises(jcaffe.DataError, match=path.stem):
        list(Reader(tmp_path).records(b""))


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("*.log", lambda data: data[:-3]),
        ("*.log", lambda data: data[: 2**15]),
        ("*.log", lambda data: data[:-9] + bytes(2**16)),
        ("*.log", lambda data: data + b"\1\2\3"),
        ("*.log", None),
        ("MANIFEST-*", lambda data: data + data[:12]),
        ("MANIFEST-*", lambda data: data + data[:3]),
    ],
    ids=["cut", "cut between pieces", "zeroed", "half a header", "no log", "torn manifest", "its half a header"],
)
def test_a_torn_tail_or_a_missing_log_reads_as_in_leveldb(tmp_path, pattern, change):
    much_changed(tmp_path, 20)
    with plyvel.DB(str(tmp_path)) as store:
        store.put(b"short", b"a")
        store.put(b"long", b"b" * 40000)
    spoil(tmp_path, pattern, change)

    found = list(Reader(tmp_path).records(b""))

    with plyvel.DB(str(tmp_path)) as store:
        assert found == list(store) != []


def test_only_tables_are_read_as_tables_under_either_ending(tmp_path):
    expected = much_changed(tmp_path, 20)
    (old := min(tmp_path.glob("*.ldb"))).rename(old.with_suffix(".sst"))
    for path in list(tmp_path.glob("0*")):
        for ending in (".aaa", ".xmd5"):
            path.with_suffix(ending).write_bytes(b"stray")

    assert list(Reader(tmp_path).records(b"")) == expected
