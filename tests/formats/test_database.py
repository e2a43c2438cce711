import os
import subprocess
import sys
from pathlib import Path

import pytest

import jcaffe
from jcaffe.formats.database import new_database, open_database
from tests.stores import each_backend, in_tmp_path, noise, read_database, write_database  # noqa: F401

WRITER = """
import os, resource, sys
from jcaffe.formats.database import new_database
{before}
with new_database("db", sys.argv[1]) as draft:
    draft.put([(b"%d" % number, os.urandom(2**12)) for number in range(100)])
    {within}
"""


def write_in_a_process(backend, before="", within=""):
    code = WRITER.format(before=before, within=within)
    return subprocess.run([sys.executable, "-c", code, backend], capture_output=True, text=True)


@each_backend
def test_reading_writes_nothing(backend):
    def state():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path().rglob("*")}

    write_database("db", noise(3, 1, 2, 2), backend)
    before = state()

    assert len(open_database("db", backend).read(2, 5)) == 5
    assert state() == before


@each_backend
def test_a_full_disk_is_named_and_leaves_nothing(backend):
    done = write_in_a_process(backend, before="resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))")

    assert "DataError: db: cannot be written" in done.stderr
    assert os.listdir() == []


def test_a_kill_leaves_no_database_and_the_next_conversion_clears_its_draft():
    write_in_a_process("lmdb", within="os.kill(os.getpid(), 9)")
    assert [name[:4] for name in os.listdir()] == [".db."]

    write_database("db", noise(1, 1, 1, 1))

    assert os.listdir() == ["db"]


def test_a_database_that_appears_meanwhile_is_not_replaced_and_the_work_is_kept():
    def convert():
        with new_database("db", "lmdb") as draft:
            draft.put([(b"mine", b"")])
            write_database("other", noise(1, 1, 1, 1))
            os.rename("other", "db")

    with pytest.raises(jcaffe.DataError, match="finished database is in") as raised:
        convert()

    assert list(read_database("db")) == ["0000"]
    assert list(read_database(str(raised.value).split()[-1].rstrip("."))) == ["mine"]


@each_backend
def test_an_empty_folder_is_filled_and_not_replaced(backend):
    os.mkdir("db")
    before = os.stat("db").st_ino

    write_database("db", noise(2, 1, 1, 1), backend)

    assert list(read_database("db", backend)) == ["0000", "0001"]
    assert (os.stat("db").st_ino, list(Path().rglob(".*"))) == (before, [])


def test_writing_leveldb_without_plyvel_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "plyvel", None)

    with pytest.raises(jcaffe.DataError, match=r"plyvel.*write an LMDB"):
        write_database("db", [], "leveldb")
