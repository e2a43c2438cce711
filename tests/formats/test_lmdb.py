"""Our reader of LMDB, held to LMDB's own library."""

import os
import random
from pathlib import Path

import lmdb
import pytest

import jcaffe
from jcaffe.formats.database import open_database
from tests.stores import in_tmp_path  # noqa: F401


def change(environment, count, seed=0, sizes=(0, 30, 900, 5000, 70000)):
    """Puts and deletes keys in no order, and returns the records that LMDB then reads."""
    chance = random.Random(seed)
    with environment.begin(write=True) as transaction:
        for _ in range(count):
            key = b"k" * 99 + b"%d" % chance.randrange(count)
            size = chance.choices(sizes, [5, 60, 30, 4, 1][: len(sizes)])[0]
            transaction.delete(key) if chance.random() < 0.2 else transaction.put(key, chance.randbytes(size))
        return list(transaction.cursor())


def opened(**options):
    return lmdb.open("db", map_size=2**26, sync=False, **options)


@pytest.mark.parametrize("version", [0, 1], ids=["LMDB 0.9", "LMDB 1.0"])
@pytest.mark.parametrize("count", [3, 5000])
def test_records_are_lmdbs_from_any_position(count, version):
    with opened(lib_version=version) as environment:
        change(environment, count, seed=1)
        expected = change(environment, count)

    for position in (len(expected) - 1, 0, len(expected) // 2, 7 * len(expected) + 1):
        assert open_database("db", "lmdb").read(position, 300) == (expected * 308)[position : position + 300]
    assert list(open_database("db", "lmdb").scan()) == expected


def test_a_file_whose_last_pages_were_freed_unwritten_is_whole():
    with opened() as environment:
        expected = change(environment, 20)
        for _ in range(3):  # so that there are free pages, and the transaction needs none beyond the value
            change(environment, 20)
        with environment.begin(write=True) as transaction:
            transaction.put(b"large", bytes(2**20))
            transaction.delete(b"large")
        assert os.path.getsize("db/data.mdb") < environment.info()["last_pgno"] * environment.stat()["psize"]

    assert list(open_database("db", "lmdb").scan()) == expected


def test_a_script_can_open_touch_and_change_a_database_that_is_being_read():
    with opened() as environment:
        expected = change(environment, 200)
        first = open_database("db", "lmdb")
    assert first.read(0, 5) == expected[:5]

    Path("db/data.mdb").touch()
    with opened() as environment:
        second = open_database("db", "lmdb")
        for seed in range(1, 5):  # until the pages that both began with are reused
            expected = change(environment, 200, seed)

    assert first.read(0, len(expected)) == second.read(0, len(expected)) == expected


def test_a_truncated_file_is_refused_when_it_is_opened():
    with opened() as environment:
        change(environment, 200)
    os.truncate("db/data.mdb", os.path.getsize("db/data.mdb") // 2)

    with pytest.raises(jcaffe.DataError, match=r"db: data\.mdb is truncated"):
        open_database("db", "lmdb")


@pytest.mark.parametrize("how", ["a page of zeros", "a huge record"])
def test_a_large_database_whose_pages_would_kill_the_process_is_refused(how):
    with opened() as environment, environment.begin(write=True) as transaction:
        transaction.cursor().putmulti([(b"%04d" % number, bytes(30000)) for number in range(300)])
    data = bytearray(Path("db/data.mdb").read_bytes())
    at = data.index(b"\1\0\4\x000150") - 4  # its size, flags and key
    start, new = (at // 4096 * 4096, bytes(4096)) if how == "a page of zeros" else (at, b"\xff\xff\xff\x7f")
    data[start : start + len(new)] = new
    Path("db/data.mdb").write_bytes(data)

    with pytest.raises(jcaffe.DataError, match=r"data\.mdb is damaged"):
        open_database("db", "lmdb").read(0, 300)


def test_no_damage_to_the_tree_loses_a_record_or_raises_anything_else():
    with opened() as environment:
        count = len(change(environment, 100, sizes=(0, 30, 2500)))
    whole, chance, refused = Path("db/data.mdb").read_bytes(), random.Random(0), 0

    for _ in range(500):
        data = bytearray(whole)
        data[chance.randrange(0, len(data), 4096) + chance.randrange(40)] = chance.randrange(256)
        Path("db/data.mdb").write_bytes(data)
        try:
            assert len(list(open_database("db", "lmdb").scan())) == count
        except jcaffe.DataError:
            refused += 1

    assert refused > 50
