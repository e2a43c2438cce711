"""Score a model on its data layers."""

import argparse
import logging

import numpy as np

from jcaffe.cli import blob_files, devices, flags, image_flags
from jcaffe.cli.flags import flag, listing
from jcaffe.data.hdf5_output import HDF5Outputs
from jcaffe.errors import DataError, Error
from jcaffe.formats import files
from jcaffe.formats.definition import read_definition
from jcaffe.ocnn.voting import POOLINGS, vote
from jcaffe.runtime import Model, Net, compile
from jcaffe.training.average_precision import AP_VERSIONS
from jcaffe.training.devices import Device
from jcaffe.training.evaluation import Evaluator, Values, detection_outputs
from jcaffe.training.feeds import DataSource, layer_data
from jcaffe.training.report import log_classes, output_lines
from jcaffe.training.scoring import DetectionScores, compile_for, evaluate

log = logging.getLogger(__name__)


def declare(parser: argparse.ArgumentParser) -> None:
    flags.declare_net(parser)
    flag(parser, "weights", "caffemodels or HDF5 files, with commas between them", type=listing(str), required=True)
    flag(parser, "iterations", "how many batches; 50 unless given", type=flags.positive)
    flags.switch(parser, "all", "score each sample exactly once, in place of -iterations")
    flag(parser, "source", "a database, a list or a folder of class folders to score; implies -all")
    image_flags.declare(parser)
    flag(parser, "top_k", "5 unless given; implies -all", type=flags.positive)
    flag(parser, "confusion", "a CSV file for the confusion matrix, with a row for each label; implies -all")
    flag(parser, "vote", "pool the scores of so many poses of each object, over all the octrees", type=flags.positive)
    flag(parser, "pooling", "how a vote pools; max unless given", choices=list(POOLINGS), default="max")
    flag(parser, "ap_version", "for a detector; Integral unless given", choices=list(AP_VERSIONS), default="Integral")
    devices.declare(parser, "the device's number")
    flags.declare_precision(parser)
    blob_files.declare(parser)


def main(arguments: argparse.Namespace) -> None:
    if arguments.vote and arguments.blob_prefix:
        raise Error("-blob_prefix saves each batch, and -vote pools them. Give one of the two.")
    scores_all = arguments.all or arguments.source or arguments.confusion or arguments.top_k
    if scores_all and (arguments.iterations or arguments.vote or arguments.blob_prefix):
        raise Error(
            "-all, and the flags that imply it, score each sample once. Drop -iterations, -vote and -blob_prefix."
        )
    if not arguments.source and (arguments.labels or image_flags.preprocessing(arguments)):
        raise Error("-labels and the flags that prepare images describe a -source, which is not given.")
    with devices.single_device(arguments) as device:
        (_score_all if scores_all else _score)(arguments, device)


def _score_all(arguments: argparse.Namespace, device: Device) -> None:
    definition, options = read_definition(arguments.model), devices.net_options(arguments, device)
    net = compile_for(definition, arguments.source, **options) if arguments.source else compile(definition, **options)
    if arguments.confusion and detection_outputs(net):
        raise Error("A detector has no confusion matrix. Drop -confusion.")
    model, images = Model(net, *net.load_weights(arguments.weights)), image_flags.preprocessing(arguments)
    scores = evaluate(
        model,
        arguments.source,
        top_k=arguments.top_k or 5,
        ap_version=arguments.ap_version,
        labels=arguments.labels,
        **images,
    )
    log.info("Scored %d samples.", scores.samples)
    if isinstance(scores, DetectionScores):
        log_classes({"": scores.average_precisions})
        log.info("mean average precision = %g", scores.mean_average_precision)
        return
    log.info("accuracy = %g", scores.accuracy)
    log.info("top-%d accuracy = %g", scores.top_k, scores.top_k_accuracy)
    log.info("mean IoU = %g", scores.mean_iou)
    if arguments.confusion:
        with files.replacing(arguments.confusion, DataError) as draft:
            np.savetxt(draft, scores.confusion, "%d", ",")


def _score(arguments: argparse.Namespace, device: Device) -> None:
    net = compile(arguments.model, **devices.net_options(arguments, device))
    params, state = net.load_weights(arguments.weights)
    if arguments.vote:
        count, loss, means = vote(Model(net, params, state), arguments.vote, arguments.pooling, arguments.iterations)
        log.info("Pooled %d poses of each of %d objects.", arguments.vote, count)
    else:
        evaluator = Evaluator(Model(net, params, state), device, arguments.ap_version)
        loss, means = _means(evaluator, net, arguments)
        log_classes(evaluator.average_precisions())
    log.info("Loss: %g", loss)
    for line in output_lines(net, means):
        log.info("%s", line)


def _means(evaluator: Evaluator, net: Net, arguments: argparse.Namespace) -> tuple[float, Values]:
    """Returns the mean loss, and the mean of each output that is not saved."""
    iterations, saved = arguments.iterations or 50, []
    log.info("Running for %d iterations.", iterations)
    with HDF5Outputs(net.graph) as written, blob_files.BlobFiles(arguments, iterations) as dumps:
        for number, values in enumerate(evaluator.run(DataSource(layer_data(net), seed=0), 0, iterations)):
            written.write(values)
            if arguments.blob_prefix and not number:
                saved = [name for name, blob in values.items() if blob.size >= blob_files.LEAST_SAVED]
            for line in output_lines(net, _without(values, saved), weighted=False):
                log.info("Batch %d, %s", number, line)
            for name in saved:
                dumps.save(number, name, values[name])
                log.info("Batch %d, %s", number, name)
    loss, means = evaluator.means()
    return loss, _without(means, saved)


def _without(values: Values, names: list[str]) -> Values:
    return {name: blob for name, blob in values.items() if name not in names}
