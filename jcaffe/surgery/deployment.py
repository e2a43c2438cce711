"""Makes a deploy net, which takes inputs and gives predictions, from a net that was written for training."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from google.protobuf import text_format

from jcaffe.compiler import is_input, listed
from jcaffe.errors import DefinitionError, WeightsError, quoted, suggest
from jcaffe.formats import schema
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers import Layer, registry
from jcaffe.netspec.standalone import Entry, input_layer, phases_of
from jcaffe.runtime import Model
from jcaffe.surgery.draft import Draft
from jcaffe.surgery.weights import assemble

log = logging.getLogger(__name__)

_METRICS = "Accuracy", "AccuracyBinary", "DetectionEvaluate", "SegAccuracy"
_TRAINING_FIELDS = "include", "exclude", "phase", "loss_weight", "propagate_down"


def deploy(
    model: Model, *, outputs: Iterable[str] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> Model:
    """Returns the deploy net of a training net, with the same weights. `model` may be of either phase.

    It keeps the layers of the TEST phase that the predictions need. Data layers become an Input, SoftmaxWithLoss
    becomes a Softmax called "prob", and BatchNorm uses its stored statistics. Other losses, metrics, labels and
    auxiliary heads go. A data layer's preprocessing goes too, and a logged warning says what it was.

    Args:
        outputs: the blobs to compute, in place of the predictions that the losses point to.
        shapes: the shape of any input, in place of the one that it has in `model`.

    Raises:
        DefinitionError: an output is unknown, or the net reads octrees.
        WeightsError: a layer of the TEST phase has no weights in `model`.
    """
    draft = Draft(model)
    if any(entry.spec.type.startswith("Octree") for entry in draft.entries):
        raise DefinitionError("Not supported: deploy for a net of octrees, which an Input layer cannot describe.")
    try:
        inputs = _input_shapes(draft) | {name: tuple(shape) for name, shape in dict(shapes or {}).items()}
    except (TypeError, ValueError):
        raise DefinitionError(f"shapes must give a shape for each input by its name, not {shapes!r}.") from None
    testing = [entry.spec for entry in draft.entries if schema.TEST in phases_of(entry.spec, model.net)]
    sources = [spec for spec in testing if not spec.bottom and not inputs.keys().isdisjoint(spec.top)]
    own_sources = [entry.spec for entry in draft.entries if entry.is_active and not entry.spec.bottom]
    losses = _losses(draft, testing)
    layers = [spec for spec in testing if not any(spec is other for other in (*sources, *losses))]
    metrics, layers = [s for s in layers if s.type in _METRICS], [s for s in layers if s.type not in _METRICS]
    predictions = _Heads(draft, layers, inputs).predictions(losses, metrics)

    own = [name for name in draft.options["outputs"] or () if any(name in spec.top for spec in layers)]
    chosen = own if outputs is None else list(listed(outputs))
    layers, read = _needed(layers, chosen or predictions, inputs)
    if unknown := [name for name in shapes or () if name not in read]:
        raise DefinitionError(f'a shape is given for "{unknown[0]}", but the inputs are {quoted(read)}.')
    for spec in layers:
        _for_inference(spec)
    draft.entries = [Entry(spec) for spec in layers]
    if read:
        draft.entries.insert(0, Entry(input_layer(draft.unused("input"), read)))
    draft.options |= {"phase": "test", "level": 0, "stages": (), "shapes": {}, "outputs": chosen, "batch_axis": None}
    net = draft.compile()
    if missing := [n.weights_name for n in net.graph if n.stored and n.weights_name not in draft.weights]:
        raise WeightsError(
            f"The TEST phase has the layers {quoted(missing)}, for which this model has no weights. Load the model "
            'with phase="test", or give those layers the names that they have in the TRAIN phase.'
        )
    for spec in sources or own_sources:
        _warn_of_preprocessing(spec, read)
    return assemble(model, net, draft.weights, None, ())


def _input_shapes(draft: Draft) -> dict[str, Shape]:
    """Returns the shapes of the blobs that enter the net. DummyData counts only if it is the net's one source."""
    edges = [edge for edge in draft.graph.edges if is_input(edge)]
    edges = edges or [edge for node in draft.graph if node.type == "DummyData" for edge in node.tops]
    return {edge.name: edge.shape for edge in edges}


def _losses(draft: Draft, testing: Sequence[LayerParameter]) -> list[LayerParameter]:
    """Returns the loss layers of either phase, and the layers that a `loss_weight` alone makes into losses."""
    classes, specs = registry.available(draft.options["layers"]), [entry.spec for entry in draft.entries]
    read = {blob for spec in testing for blob in spec.bottom}
    return [
        spec
        for spec in specs
        if phases_of(spec, draft.model.net)
        and (
            classes.get(registry.type_name(spec), Layer).is_loss
            or (any(spec.loss_weight) and read.isdisjoint(spec.top))
        )
    ]


class _Heads:
    """Finds a net's predictions from what its losses and metrics read. It adds a Softmax to `layers` where needed."""

    def __init__(self, draft: Draft, layers: list[LayerParameter], inputs: Iterable[str]) -> None:
        self._draft, self._layers = draft, layers
        self._inputs = {name: frozenset({name}) for name in inputs}  # for each blob, the inputs that it depends on
        self._sources: dict[str, Sequence[str]] = {}  # for each blob, the bottoms that it is made from
        self._learned: set[str] = set()  # the blobs that depend on weights
        self._features: set[str] = set()  # the inputs that reach the first bottom of a layer with weights
        for spec in (spec for spec in layers if self._inputs.keys() >= set(spec.bottom)):
            self._inputs |= dict.fromkeys(spec.top, frozenset(n for blob in spec.bottom for n in self._inputs[blob]))
            self._sources = dict.fromkeys(spec.top, spec.bottom) | self._sources
            if spec.name in draft.weights or not self._learned.isdisjoint(spec.bottom):
                self._learned.update(spec.top)
            if spec.name in draft.weights and spec.bottom:
                self._features |= self._inputs[spec.bottom[0]]

    def predictions(self, losses: Sequence[LayerParameter], metrics: Sequence[LayerParameter]) -> list[str]:
        """Returns the blobs that the main losses and the metrics judge, and the outputs that the net has besides."""
        labels = {name for judge in (*losses, *metrics) for name in self._labels(judge)}
        judged = {blob for judge in (*losses, *metrics) for blob in judge.bottom}
        read = judged | {blob for spec in self._layers for blob in spec.bottom if blob not in spec.top}
        tops = (top for spec in self._layers for top in spec.top if top in self._learned or not judged)
        found = [top for top in tops if top not in read and labels.isdisjoint(self._inputs.get(top, ()))]

        main = _main_losses(losses)
        for loss in sorted(losses, key=lambda loss: not any(loss is each for each in main)):
            scores = [self._without_labels(blob, labels) for blob in self._scores(loss)]
            if loss.type == "SoftmaxWithLoss" and scores == loss.bottom[:1]:
                scores = [self._softmax(loss)]
            found += scores if any(loss is each for each in main) else ()
        trained = {blob for loss in losses for blob in loss.bottom}
        found += [self._without_labels(b, labels) for m in metrics for b in self._scores(m) if b not in trained]
        if not found:
            raise DefinitionError("No prediction was found in the TEST phase. Name the blobs to keep: outputs=[...].")
        return list(dict.fromkeys(found))

    def _scores(self, judge: LayerParameter) -> list[str]:
        """Returns the bottoms of a loss or a metric that the net computes, unlike its targets."""
        candidates = [blob for blob in judge.bottom if blob in self._inputs]
        return [blob for blob in candidates if blob in self._learned] or [b for b in candidates if b == judge.bottom[0]]

    def _labels(self, judge: LayerParameter) -> set[str]:
        """Returns the inputs that a loss or a metric needs only as its targets."""
        scores = self._scores(judge)
        targets = [blob for blob in judge.bottom if blob not in scores] or scores
        return {name for blob in targets for name in self._inputs.get(blob, ())} - self._main_inputs(scores)

    def _main_inputs(self, scores: Sequence[str]) -> set[str]:
        """Returns the inputs that the scores are computed from, unlike labels that only enter near the end."""
        inputs = {name for blob in scores for name in self._inputs[blob]}
        return inputs & self._features or inputs

    def _without_labels(self, blob: str, labels: set[str]) -> str:
        """Returns the last blob before this one that needs no label, such as the features before a margin layer."""
        while not labels.isdisjoint(self._inputs[blob]):
            if not (earlier := [bottom for bottom in self._sources.get(blob, ()) if bottom in self._learned]):
                break
            blob = earlier[0]
        return blob

    def _softmax(self, loss: LayerParameter) -> str:
        """Returns the top of a Softmax on the scores of a SoftmaxWithLoss. It adds one if the net has none."""
        scores, axis = loss.bottom[0], loss.softmax_param.axis
        for spec in self._layers:
            if (spec.type, list(spec.bottom), spec.softmax_param.axis) == ("Softmax", [scores], axis):
                return spec.top[0]
        taken = {name for spec in self._layers for name in (spec.name, *spec.top)} | self._inputs.keys()
        name = self._draft.unused(f"{scores}_prob") if "prob" in taken else "prob"
        param = loss.softmax_param if loss.HasField("softmax_param") else None
        self._layers.append(LayerParameter(name=name, type="Softmax", bottom=[scores], top=[name], softmax_param=param))
        return name


def _main_losses(losses: Sequence[LayerParameter]) -> list[LayerParameter]:
    """Returns the losses that are not auxiliary.

    Of those of one type that read the same target, the main one has the largest weight or, among equals, comes last.
    """

    def weight(loss: LayerParameter) -> float:
        return abs(loss.loss_weight[0]) if loss.loss_weight else 1.0

    by_task = {(loss.type, *(loss.bottom[1:] or loss.bottom)): loss for loss in sorted(losses, key=weight)}
    return [loss for loss in by_task.values() if weight(loss)] or list(by_task.values())


def _needed(
    layers: Sequence[LayerParameter], outputs: Sequence[str], inputs: Mapping[str, Shape]
) -> tuple[list[LayerParameter], dict[str, Shape]]:
    """Returns the layers and the inputs that `outputs` need. The owner of shared weights need not be among them."""
    known = [*inputs, *(top for spec in layers for top in spec.top)]
    if unknown := [name for name in outputs if name not in known]:
        raise DefinitionError(f'The deploy net has no blob "{unknown[0]}".{suggest(str(unknown[0]), known)}')
    needed, kept = set(outputs), []
    for spec in reversed(layers):
        if not needed.isdisjoint(spec.top):
            kept.append(spec)
            needed.update(spec.bottom)
    return kept[::-1], {name: shape for name, shape in inputs.items() if name in needed}


def _for_inference(spec: LayerParameter) -> None:
    for name in _TRAINING_FIELDS:
        spec.ClearField(name)
    if spec.batch_norm_param.HasField("use_global_stats"):
        spec.batch_norm_param.use_global_stats = True


def _warn_of_preprocessing(spec: LayerParameter, inputs: Mapping[str, Shape]) -> None:
    """Says what a data layer did to its images, which the caller must now do."""
    transform = schema.TransformationParameter()
    transform.CopyFrom(spec.transform_param)
    transform.ClearField("mirror")
    steps = text_format.MessageToString(transform, as_one_line=True, as_utf8=True).strip()
    if size := spec.image_data_param.new_height:
        steps = f"new_height: {size} new_width: {spec.image_data_param.new_width} {steps}".strip()
    if steps and spec.top[0] in inputs:
        log.warning(
            'Layer "%s" prepared "%s" with { %s }. The deploy net does not, so prepare its input yourself: resize, '
            "crop the centre, subtract the mean and then multiply by the scale, as far as these are given.",
            spec.name,
            spec.top[0],
            steps,
        )
