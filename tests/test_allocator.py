"""A large program reuses its memory, and the process still gives back what is much larger."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")

SCRIPT = """
import mmap, sys
from jcaffe import allocator

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

allocator.keep_freed_memory(100e6)
before = resident()
bytearray(b"x") * int(sys.argv[1])
print(resident() - before)
"""


@pytest.mark.parametrize(
    ("size", "environment", "is_kept"),
    [(50 * 10**6, {}, True), (200 * 10**6, {}, False), (50 * 10**6, {"GLIBC_TUNABLES": ""}, False)],
    ids=["a program's", "much larger", "switched off"],
)
def test_freed_memory_is_kept_only_up_to_a_programs_need(size, environment, is_kept):
    inherited = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}

    kept = int(subprocess.check_output([sys.executable, "-c", SCRIPT, str(size)], env=inherited | environment))

    assert (kept > size / 2) == is_kept
