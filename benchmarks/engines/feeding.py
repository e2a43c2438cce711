"""Times nets that are one data layer each, on so many cores. What it finds goes in a file beside each definition."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

WARM_UP, TURN, TURNS = 4, 0.2, 3  # batches for each core, to empty any queue; seconds; how many


def on_jcaffe(path: str) -> Iterator:
    import jcaffe

    with jcaffe.compile(path, phase="train").batches() as batches:
        for batch in batches:
            yield batch["data"], batch["label"]


def on_caffe(path: str) -> Iterator:
    import caffe

    net = caffe.Net(path, caffe.TRAIN)
    while True:
        blobs = net.forward()
        yield blobs["data"], blobs["label"]


def seconds_for_each(batches: Iterator) -> float:
    """Workers finish in bursts, so a turn takes a whole number of batches from each."""
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + TURN:
        count += sum(len(next(batches)[1]) for _ in os.sched_getaffinity(0))
    return (time.perf_counter() - start) / count


def main(engine: str, cores: str, *paths: str) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    for path in paths:
        batches = {"jcaffe": on_jcaffe, "caffe": on_caffe}[engine](path)
        data, labels = next(batches)
        found = {"labels": labels.tolist(), "spread": float(data.std())}
        for _ in range(WARM_UP * int(cores)):
            next(batches)
        found["seconds"] = sorted(seconds_for_each(batches) for _ in range(TURNS))[TURNS // 2]
        batches.close()
        Path(path).with_suffix(".json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
