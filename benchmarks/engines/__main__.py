"""Keeps one engine alive, answering each line of JSON with another. An error ends the process."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np

FEWEST_CALLS = 2  # the first finds caches and memory as another engine left them


def best_time(run: Callable, seconds: float) -> float:
    """The quickest of the calls that fit in `seconds`, of which there are at least `FEWEST_CALLS`."""
    times = []
    while sum(times) < seconds or len(times) < FEWEST_CALLS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def first_answer(run: Callable, case: dict) -> dict:
    """What engines must agree on: the outputs, or the loss and how far one step moves each layer's weights."""
    if not case["training"]:
        return dict(zip(case["outputs"], run()))  # noqa: B905
    before = {layer: np.array(run.weight(layer)) for layer in case["learned"]}
    loss = run()
    return {"loss": loss, "update": [np.sqrt(np.square(run.weight(name) - old).sum()) for name, old in before.items()]}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever an engine prints goes to the log
    engine = importlib.import_module(f"{__package__}.on_{sys.argv[1]}")
    for line in sys.stdin:
        request = json.loads(line)
        if "case" in request:
            case, run = request["case"], None  # the last net is freed before the next is built
            run = (engine.Training if case["training"] else engine.Inference)(case, dict(np.load(case["inputs"])))
            np.savez(request["answer"], **first_answer(run, case))
            reply = engine.VERSION
        else:
            reply = best_time(run, request["seconds"])
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
