"""The scripts in `scripts/` print what they printed under BVLC Caffe 1.0, which is kept beside each as a `.txt`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPTS = Path(__file__).parent / "scripts"
NUMBER = r"-?\d+\.?\d*(?:e[-+]\d+)?"


def run(folder, *arguments):
    command = [sys.executable, "-B", "-m", "jcaffe.pycaffe", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["classification", "surgery", "deepdream", "stepping", "edits"])
def test_an_unedited_script_prints_what_it_does_under_caffe(name, tmp_path):
    done, expected = run(tmp_path, SCRIPTS / f"{name}.py"), (SCRIPTS / f"{name}.txt").read_text()

    assert done.returncode == 0, done.stderr
    assert re.sub(NUMBER, "#", done.stdout) == re.sub(NUMBER, "#", expected)
    np.testing.assert_allclose(*(np.float64(re.findall(NUMBER, t)) for t in (done.stdout, expected)), 1e-4, 1e-5)


def test_a_script_keeps_its_arguments_and_exit_status_whatever_is_on_its_path(tmp_path):
    (tmp_path / "old/caffe").mkdir(parents=True)
    (tmp_path / "old/caffe/__init__.py").write_text("raise ImportError('_caffe.so')")
    (tmp_path / "my script.py").write_text(
        "import sys; sys.path.insert(0, 'old')\n"
        "import caffe.draw, caffe.proto.caffe_pb2\n"
        "from caffe.coord_map import crop\n"
        "print(__name__, sys.argv, caffe.proto.caffe_pb2.TEST); sys.exit(3)"
    )

    done = run(tmp_path, "my script.py", "-h", "a b")

    assert (done.stdout, done.returncode) == ("__main__ ['my script.py', '-h', 'a b'] 1\n", 3)


def test_a_missing_script_is_named(tmp_path):
    assert run(tmp_path, "absent.py").stderr.startswith("absent.py: there is no such script.")
