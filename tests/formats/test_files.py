import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import jcaffe
from jcaffe import octree
from jcaffe.formats import files, schema
from jcaffe.formats.blobs import read_mean, write_blob
from jcaffe.formats.solver_state import write_solver_state
from jcaffe.formats.weights import read_weights, write_weights
from tests.nets import CLASSIFIER, compiled, normal

resource = pytest.importorskip("resource", reason="these faults are made with POSIX's limits and pipes")

ARRAYS = [normal(300)] * 30
NET, STATE = schema.NetParameter(layer=[{"name": "fc"}]), schema.SolverState(iter=1, learned_net="w")
CLOUD = octree.Points(normal(2000, 3), np.eye(3)[[0] * 2000])
WRITERS = {
    "w.caffemodel": lambda path: write_weights(path, NET, [ARRAYS], {"fc": dict(enumerate(ARRAYS))}),
    "w.caffemodel.h5": lambda path: write_weights(path, NET, [ARRAYS], {"fc": dict(enumerate(ARRAYS))}),
    "s.solverstate": lambda path: write_solver_state(path, STATE, ARRAYS),
    "s.solverstate.h5": lambda path: write_solver_state(path, STATE, ARRAYS),
    "mean.binaryproto": lambda path: write_blob(path, ARRAYS),
    "a.points": lambda path: octree.write(path, CLOUD),
    "a.octree": lambda path: octree.write(path, octree.build(CLOUD, depth=4)),
}


def write_on_full_disks(folder):
    """Runs in a process of its own, as the limit on a file's size would also hit pytest's captured output."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    for name, write in WRITERS.items():
        write(path := Path(folder, name))
        size = path.stat().st_size
        path.write_bytes(b"previous")

        for room in (0, 1000, size // 2, size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
            with pytest.raises(jcaffe.Error, match="cannot be written"):
                write(path)
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_disk_that_fills_at_any_point_leaves_the_previous_file_whole(tmp_path):
    script = f"from tests.formats.test_files import write_on_full_disks; write_on_full_disks({str(tmp_path)!r})"

    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(WRITERS, b"previous")


def test_a_kill_during_a_write_leaves_the_previous_file_whole(tmp_path):
    (path := tmp_path / "file").write_bytes(b"previous")
    script = f"""
import os, jcaffe.formats.files
with jcaffe.formats.files.replacing({str(path)!r}, jcaffe.Error) as draft:
    draft.write_bytes(b"half")
    os.kill(os.getpid(), 9)
"""

    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"previous"


def test_a_replaced_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (real := tmp_path / ("long" * 63)).touch(0o600)
    (link := tmp_path / "link").symlink_to(real)

    write_blob(link, np.ones((2, 2)))

    assert (link.is_symlink(), real.stat().st_mode & 0o777, read_mean(real).shape) == (True, 0o600, (1, 2, 2))


def test_a_pipe_is_written_and_read_as_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def write():
        with files.replacing(pipe, jcaffe.Error) as draft:
            draft.write_text(CLASSIFIER)

    threading.Thread(target=write, daemon=True).start()

    assert jcaffe.compile(pipe) == compiled(CLASSIFIER)
    assert pipe.is_fifo()


def test_a_device_is_not_read():
    with pytest.raises(jcaffe.DataError, match="device"):
        read_mean(os.devnull)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b"\xef\xbb\xbf<html>", "HTML page"),
        (b"<!-- a notice --><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"PK\x03\x04\x14\x00", "Unpack"),
        (b"404: Not Found", "text"),
        (CLASSIFIER.encode("utf-16"), "text"),
        (b"", "empty"),
    ],
    ids=["html", "marked html", "commented html", "lfs", "zip", "404", "utf-16", "empty"],
)
def test_what_was_downloaded_in_place_of_weights_is_named(contents, words, tmp_path):
    (path := tmp_path / "w.caffemodel").write_bytes(contents)

    with pytest.raises(jcaffe.WeightsError, match=words):
        read_weights(path)


def test_old_points_whose_count_looks_like_a_byte_order_mark_are_points(tmp_path):
    (path := tmp_path / "a.points").write_bytes(b"\xff\xfe\0\0" + bytes(24 * 0xFEFF))

    assert len(octree.read(path)) == 0xFEFF


def test_lists_that_each_had_a_byte_order_mark_can_be_joined(tmp_path):
    (path := tmp_path / "list.txt").write_bytes("a.png 0\n".encode("utf-8-sig") + "b.png 1\n".encode("utf-8-sig"))

    assert files.read_lines(path, jcaffe.DataError) == [(1, "a.png 0"), (2, "b.png 1")]
