import fcntl
import hashlib
import shutil

import pytest

from tests.docs import reader
from tests.docs.reader import DEMO, ROOT


@pytest.fixture(scope="session")
def trained_demo(tmp_path_factory):
    """The folder that `jcaffe demo` writes. It is kept in build/docs until the demo's source changes."""
    sources = [*sorted(ROOT.glob("jcaffe/demo/*.py")), ROOT / "jcaffe/cli/commands/demo.py"]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    kept = ROOT / f"build/docs/demo-{key}"
    kept.parent.mkdir(parents=True, exist_ok=True)
    with open(kept.with_name("demo.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the first of xdist's workers trains, and the others wait
        if not kept.exists():
            scratch, draft = tmp_path_factory.mktemp("demo"), kept.with_name("demo.part")
            shutil.rmtree(draft, ignore_errors=True)
            done = reader.run(["-m", "jcaffe", "demo", draft], scratch, scratch)
            assert done.returncode == 0, done.stdout
            draft.rename(kept)
    return kept


@pytest.fixture
def demo(trained_demo, tmp_path):
    """A fresh copy of the demo at tmp_path/build/demo, with the clone's configs and examples inside it."""
    folder = shutil.copytree(trained_demo, tmp_path / DEMO, copy_function=shutil.copyfile)
    for name in ("configs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    return folder
