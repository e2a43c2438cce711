"""The detector suite: a step of SSD's training, with its augmentation, beside the SSD fork's `caffe`."""

import re
import statistics
from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks.command import JCAFFE
from benchmarks.datasets import write_photos
from benchmarks.mobilenet_ssd import mobilenet_ssd
from benchmarks.peers import TITLES
from benchmarks.processes import Failure, output_of
from benchmarks.table import side_by_side
from jcaffe.formats import files, text
from jcaffe.formats.definition import read_definition
from jcaffe.formats.schema import NetParameter, SolverParameter

WARM_UP, STEPS = 2, 5
PHOTOS, HEIGHT, WIDTH = 200, 375, 500  # PASCAL VOC's usual size
_RULE = "type base_lr momentum momentum2 rms_decay delta weight_decay regularization_type clip_gradients iter_size"
_DISPLAYED = re.compile(r" (\d\d):(\d\d):(\d\d\.\d+) .*\] Iteration \d+\b.*, loss = (\S+)")


def run(options: Namespace, folder: Path) -> str:
    solver, net = _given(options.ssd) if options.ssd else (_own_solver(), mobilenet_ssd())
    sources = [layer for layer in net.layer if layer.type == "AnnotatedData"]
    losses = [layer for layer in net.layer if layer.type == "MultiBoxLoss"]
    if not (sources and losses):
        raise Failure(f"{options.ssd}: its net needs an AnnotatedData layer and a MultiBoxLoss layer.")
    for layer in losses:  # the fork must be told that priors and labels have no gradient
        layer.propagate_down[:] = layer.propagate_down[:] or [True, True, False, False]
    _write_database(folder, losses[0].multibox_loss_param.num_classes)
    solver.MergeFrom(SolverParameter(train_net="net.prototxt", lr_policy="fixed", solver_mode="CPU", random_seed=0))
    solver.MergeFrom(SolverParameter(max_iter=WARM_UP + STEPS, display=1, snapshot_after_train=False))
    (folder / "solver.prototxt").write_text(str(solver))

    programs = {"jcaffe": JCAFFE} | ({"ssd": (options.ssd_caffe.absolute(),)} if options.ssd_caffe else {})
    times, notes = {}, []
    for batch in options.batches or [sources[0].data_param.batch_size]:
        for source in sources:
            source.data_param.MergeFrom(type(source.data_param)(source="boxes", backend="LMDB", batch_size=batch))
            source.annotated_data_param.ClearField("label_map_file")
        (folder / "net.prototxt").write_text(str(net))
        row = times[f"{net.name}, {batch}"] = dict.fromkeys(programs, np.inf)
        for _ in range(options.rounds or 1):
            for name, program in programs.items():
                seconds, loss = step_time(output_of(*program, "train", "-solver=solver.prototxt", folder=folder))
                row[name] = min(row[name], 1000 * seconds)
                notes.append(f"{TITLES[name]} {loss:.3g}")
    table = side_by_side("Net, batch", times, list(programs))
    return f"Milliseconds for a step, with augmentation. The last losses: {', '.join(notes)}.\n\n{table}"


def _own_solver() -> SolverParameter:
    return SolverParameter(type="RMSProp", base_lr=5e-4, weight_decay=5e-5)


def _given(path: Path) -> tuple[SolverParameter, NetParameter]:
    """Returns the update rule and the training net of a solver file, or our own rule for a net's file."""
    written = "\n".join(line for _, line in files.read_lines(path, Failure))
    if not re.search(r"(?m)^\s*base_lr\b", written):
        return _own_solver(), read_definition(path).net
    solver = text.parse(written, SolverParameter(), str(path))
    rule = SolverParameter(**{field.name: value for field, value in solver.ListFields() if field.name in _RULE.split()})
    if name := solver.train_net or solver.net:
        return rule, read_definition(files.find(name, path.parent)).net
    return rule, solver.train_net_param if solver.HasField("train_net_param") else solver.net_param


def _write_database(folder: Path, classes: int) -> None:
    """Writes JPEGs with one to four boxes each, as the LMDB `boxes`. Label 0 is the background."""
    write_photos(folder, "photos", PHOTOS, HEIGHT, WIDTH)
    random, lines = np.random.default_rng(0), []
    for number, line in enumerate((folder / "photos.txt").read_text().splitlines()):
        sides = random.uniform(0.1, 0.8, (random.integers(1, 5), 2))
        starts = random.random(sides.shape) * (1 - sides)
        corners = np.hstack([starts, starts + sides]) * [[WIDTH, HEIGHT] * 2]
        np.savetxt(folder / f"{number}.txt", np.column_stack([random.integers(1, classes, len(sides)), corners]), "%d")
        lines.append(f"{line.split()[0]} {number}.txt\n")
    (folder / "boxes.txt").write_text("".join(lines))
    output_of(*JCAFFE, "convert_annoset", "-encoded", "./", "boxes.txt", "boxes", folder=folder)


def step_time(log: str) -> tuple[float, float]:
    """Returns the mean seconds between the log's lines after the warm-up, and the last of their losses."""
    rows = np.array(_DISPLAYED.findall(log), float).reshape(-1, 4)[WARM_UP - 1 : WARM_UP + STEPS]
    if len(rows) <= STEPS or not np.isfinite(rows).all():
        raise Failure(f"the log lacks {WARM_UP + STEPS} iterations with finite losses. It ends: {log[-200:]}")
    return statistics.mean(np.diff(rows[:, :3] @ [3600, 60, 1]) % 86400), rows[-1, 3]
