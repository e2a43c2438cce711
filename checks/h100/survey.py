"""Compiles each of many nets for the H100, forward and backward, and prints their costs."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jcaffe
from checks.h100 import programs
from checks.h100.cost import HEADING, cost
from jcaffe.formats.definition import read_definition
from jcaffe.limits import CORES
from tests import recorded
from tests.octree.test_recorded import inputs_of

_IMAGES = (3, 227, 227), (3, 224, 224), (3, 32, 32), (1, 28, 28)


def everything():
    """Lists the folder of each recorded case that runs, and the zoo's nets if `../shared` is there."""
    found = [each.values[0] for each in recorded.cases("layers/*", "nets/*", "forks/*", "octree/*", "solvers/*")]
    folders = [
        case.folder
        for case in [*found, *(each.values[0] for each in recorded.pretrained())]
        if "error" not in case.info
    ]
    return [*folders, *(path for path in recorded.shared_files("zoo/*/*.prototxt") if "solver" not in path.name)]


def run(paths, precision):
    """Prints two rows for each net. Returns how many nets were built, and did not compile."""
    print(HEADING, flush=True)
    outcomes = []
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"), max_tasks_per_child=100) as pool:
        for outcome, rows in pool.map(partial(_rows, precision=precision), paths):
            outcomes.append(outcome)
            print(rows, flush=True)
    print(*(f"{outcomes.count(each)} {each}" for each in ("compiled", "not built", "failed")), sep=", ")
    return outcomes.count("failed")


def _rows(path, precision):
    """Returns what became of a net, and the lines that say so. One that jcaffe refuses on any device is not built."""
    title = f"{path.parent.name}/{path.name}"
    try:
        net, inputs = _built(path, precision=precision, platform="gpu")
    except jcaffe.Error as error:
        return "not built", f"{title}: not built: {error}"
    try:
        rows = (
            cost(each(net, inputs)).row(f"{title}, {each.__name__}") for each in (programs.forward, programs.backward)
        )
        return "compiled", "\n".join(rows)
    except Exception as error:
        return "failed", f"{title}: FAILED: {error!r}"


def _built(path, **options):
    """Returns the net of a case's folder or of a prototxt, and its inputs."""
    if path.is_dir() and not (path / "solver.prototxt").exists():
        net = (case := recorded.Case(path)).load(**options).net
        return net, programs.inputs_of(net) | inputs_of(case, net)
    if path.is_dir():
        net = jcaffe.Solver(path / "solver.prototxt", devices=1).net
        net = jcaffe.compile(
            path / "net.prototxt", phase="train", level=net.options.level, stages=net.options.stages, **options
        )
    else:
        net = _without_its_data(path, phase="train" if "train" in path.name else "test", **options)
    return net, programs.inputs_of(net)


def _without_its_data(path, **options):
    """Builds a net. If its data is not at hand, it takes the first usual size of image that fits."""
    try:
        return jcaffe.compile(path, **options)
    except jcaffe.Error as error:
        refusal = error
    sources = [layer for layer in read_definition(path).net.layer if layer.type in ("Data", "ImageData")]
    for image in _IMAGES if sources else ():
        try:
            return jcaffe.compile(path, shapes={sources[0].top[0]: (32, *image)}, **options)
        except jcaffe.Error:
            continue
    raise refusal
