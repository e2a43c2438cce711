"""The command keeps the memory that it frees. The library leaves its host's allocator alone."""

import os
import platform
import subprocess
import sys

import pytest
from PIL import Image

from tests.nets import conv, inputs, layer

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")

IS_KEPT = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

before = resident()
bytearray(b"x") * 200_000_000
print("kept" if resident() - before > 100_000_000 else "returned")
"""

COMMAND = """
vars(mmap).pop("MADV_HUGEPAGE", None)  # as in some builds of Python
import jcaffe.cli
sys.argv[1:] = "run -model net.prototxt a.png".split()
assert not jcaffe.cli.main()
"""

LIBRARY = """
import ctypes
find, asked = ctypes.CDLL.__getitem__, []
ctypes.CDLL.__getitem__ = lambda library, name: asked.append(name) or find(library, name)

import jax, numpy as np, jcaffe, jcaffe.dnn, jcaffe.pycaffe
net, x = jcaffe.compile("net.prototxt"), np.ones((9, 3, 256, 256), np.float32)
model = jcaffe.Model(net, *net.init(jax.random.key(0)))
jax.block_until_ready([model(x), jax.grad(lambda model: model(x)["y"].sum())(model)])
assert "mallopt" not in asked and not any(name.startswith(("MALLOC_", "GLIBC_")) for name in os.environ)
"""


def printed(script, folder, **environment):
    """Returns the lines of a script, and then what becomes of a large block that is freed after it."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    command = [sys.executable, "-c", "import mmap, os, sys" + script + IS_KEPT]
    return subprocess.check_output(command, cwd=folder, env=inherited | environment, text=True).splitlines()


def test_importing_and_calling_the_library_changes_no_setting(tmp_path):
    (tmp_path / "net.prototxt").write_text(inputs(x=(1, 3, 256, 256)) + conv("y", "x", 16))

    assert printed(LIBRARY, tmp_path) == ["returned"]


def test_the_command_keeps_freed_memory_even_if_python_has_no_name_for_huge_pages(tmp_path):
    pooling = layer("y", "Pooling", "x", "pooling_param { kernel_h: 1 kernel_w: 2 }")
    (tmp_path / "net.prototxt").write_text(inputs(x=(1, 1, 1, 2)) + pooling)
    Image.frombytes("L", (2, 1), bytes([7, 9])).save(tmp_path / "a.png")

    *results, memory = printed(COMMAND, tmp_path)

    assert "9" in results[-1]
    assert memory == "kept"


def test_the_users_own_settings_of_glibc_win(tmp_path):
    script = "\nfrom jcaffe.cli import allocator\nallocator.keep_freed_memory()"

    assert printed(script, tmp_path, GLIBC_TUNABLES="") == ["returned"]
