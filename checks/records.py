"""How cost grows with an LMDB: `python -m checks.records [COUNT ...]`, by default 100,000 and 1,000,000 records.

Each is a digit of 28 by 28. Figures are seconds of CPU time, and the memory that the process has gained by the end of
the stage, apart from the pages of the mapped file, which the system takes back as it needs them.
"""

import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jcaffe
from jcaffe.cli.converting import store
from jcaffe.data.convert import mean_image, numbered_records
from jcaffe.formats.database import new_database, open_database

_BATCH = 100
_LAYER = 'layer {{ name: "d" type: "Data" top: ["x", "y"] data_param {{ source: "{}" batch_size: {} backend: LMDB }} }}'


def stages(count: int, path: Path) -> Iterator[str]:
    """Does each stage, and then names it. A record's label is the number of its batch."""
    digit, last = np.ones((1, 28, 28), np.uint8), count // _BATCH - 1
    with new_database(path, "lmdb") as draft:
        store(draft, numbered_records(((digit, number // _BATCH) for number in range(count)), digits=8), count)
    yield "write"
    net = jcaffe.compile(jcaffe.parse_net(_LAYER.format(path, _BATCH)))
    yield "compile"
    for stage, start, length in (("first batch", 0, 1), ("resume at the end", last, 1), ("an epoch", 0, last + 1)):
        with net.batches(start=start) as batches:
            for number in range(start, start + length):
                assert (next(batches)["y"] == number).all()
            yield stage
    np.testing.assert_equal(mean_image(path, open_database(path, "lmdb").scan()), (digit, count))
    yield "mean image"


def main(counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        list(stages(_BATCH, Path(folder, "first")))  # what is done once in a process
        for count in counts:
            start, before = time.process_time(), _megabytes()
            for stage in stages(count, Path(folder, str(count))):
                seconds = time.process_time() - start
                print(f"{count:>9} records  {stage:<18}{seconds:8.3f} s{_megabytes() - before:6.0f} MB", flush=True)
                start = time.process_time()


def _megabytes() -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [100_000, 1_000_000])
