"""Builds the graph of a definition: finds each layer's class, lets it check its settings, and infers its tops."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from jcaffe import plugins
from jcaffe.compiler.inference import Infer, infer_layer
from jcaffe.compiler.options import Options
from jcaffe.compiler.values import BlobSpec
from jcaffe.compiler.weights import inline_weights
from jcaffe.data.feeds import open_feed
from jcaffe.errors import DataError, DefinitionError, Error, advice, located, quoted, suggest
from jcaffe.formats import dialects, schema
from jcaffe.formats.definition import Definition, LayerDefinition
from jcaffe.graph import Edge, Graph, Shape, selection
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.graph.wiring import Wiring
from jcaffe.layers import MANY, Blob, Layer, registry
from jcaffe.layers.data import FileSource
from jcaffe.layers.sources import Source
from jcaffe.limits import dimensions


def build_graph(definition: Definition, options: Options, infer: Infer = infer_layer) -> Graph:
    """Returns the graph of the layers that the options select. Raises `DefinitionError` if they make no net."""
    net, given = definition.net, dict(options.shapes)
    phase = options.caffe_phase
    state = schema.NetState(phase=phase, level=options.level, stage=[*net.state.stage, *options.stages])
    classes = registry.available(dict(options.layers))

    layers = selection.in_state(definition.layers, state)
    with located(definition.origin):
        if not layers:
            raise DefinitionError(f"no layer belongs to phase {options.phase}, level {state.level} and these stages.")
    layers = [_fed_instead(layer, given, classes) for layer in dialects.resolve_dialects(layers, options.dialect)]
    with located(definition.origin):
        written = layers
        for plugin in plugins.installed():
            layers = plugin.rewrite_definition(layers, classes)
        _check_given_shapes(given, [*written, *layers])
        with_nodes = (layer for layer in layers if layer.spec.type != "Input")
        places = {id(layer): place for place, layer in enumerate(with_nodes)}
        if options.outputs is not None:
            layers = selection.needed_for(layers, options.outputs)
    _check_types(layers, classes)
    registry.check_settings(definition.layers, layers, classes)

    graph = _Binder(definition, options, classes, places, infer).graph(layers)
    inline_weights(graph)  # raises if they do not fit
    return graph


def _fed_instead(
    layer: LayerDefinition, given: Mapping[str, Shape], classes: Mapping[str, type[Layer]]
) -> LayerDefinition:
    """Turns a data layer that we cannot read into an Input, if all its tops have been given shapes, as for arrays."""
    spec, cls = layer.spec, classes.get(registry.type_name(layer.spec))
    if spec.bottom or not spec.top or not given.keys() >= set(spec.top) or (cls and not _is_unreadable(cls, spec)):
        return layer
    return replace(layer, spec=schema.LayerParameter(name=spec.name, type="Input", top=spec.top))


def _is_unreadable(cls: type[Layer], spec: schema.LayerParameter) -> bool:
    """Tells whether a built-in layer that reads files has settings that are unknown, unsupported or missing."""
    if not (issubclass(cls, FileSource) and registry.is_built_in(cls)):
        return False
    try:
        cls.parse(spec)
    except DefinitionError:
        return True
    return bool(spec.unknown)


@dataclass(frozen=True)
class _Binder:
    definition: Definition
    options: Options
    classes: Mapping[str, type[Layer]]
    places: Mapping[int, int]  # each node's `place`, by the id of its layer
    infer: Infer

    def graph(self, layers: Sequence[LayerDefinition]) -> Graph:
        net, given = self.definition.net, dict(self.options.shapes)
        wiring = Wiring(layers, net.force_backward)
        specs: dict[Edge, BlobSpec] = {}
        for layer in layers:
            behaviour = self._behaviour(layer)
            if isinstance(behaviour, Source):
                behaviour = behaviour.sized([given.get(top) for top in layer.spec.top])
            if isinstance(behaviour, FileSource) and None in behaviour.shapes:
                behaviour = behaviour.sized(self._missing_shapes(behaviour, layer, layers))
            with located(layer):
                if isinstance(behaviour, Source):
                    _check_sized(behaviour, layer.spec.top)
                specs.update(_add(wiring, layer, behaviour, specs, self.places.get(id(layer), 0), self.infer))
        return wiring.finish(net.name)

    def _behaviour(self, layer: LayerDefinition) -> Layer:
        spec = self.definition.resolve_paths(layer.spec)
        spec.phase = spec.phase if spec.HasField("phase") else self.options.caffe_phase
        with located(layer):
            return _parse(self.classes[registry.type_name(spec)], spec)

    def _missing_shapes(
        self, source: FileSource, layer: LayerDefinition, layers: Sequence[LayerDefinition]
    ) -> list[Shape | None]:
        """Returns its tops' shapes: as given, or from its first record, or else as their readers need."""
        given = list(zip(layer.spec.top, source.shapes, strict=True))
        batch = next((shape[0] for shape in source.shapes if shape), source.batch_size)
        try:
            records = open_feed(source, layer.spec.top, batch, 0, self.definition.folder).shapes
        except Error as error:
            shapes = [
                own or (self._target_shape(top, batch, layers) if self.options.shapes else None) for top, own in given
            ]
            if None not in shapes:
                return shapes  # `Net.batches` raises the error, if anyone does ask for the files
            top, _ = given[shapes.index(None)]
            raise DataError(f"{layer}: {error}{_shape_advice('To do without the files, give', top)}") from None
        return [own or (batch, *record) for own, record in zip(source.shapes, records, strict=True)]

    def _target_shape(self, top: str, batch: int, layers: Sequence[LayerDefinition]) -> Shape | None:
        """Finds a shape that suits a top which nothing reads, or which is only compared with scores, as by a loss."""
        read = {bottom for layer in layers for bottom in layer.spec.bottom}
        readers = [layer for layer in layers if top in layer.spec.bottom and layer.spec.type != "Silence"]
        if not readers:
            return (batch,)
        if any(each.spec.bottom[0] == top or len(each.spec.bottom) != 2 or read & {*each.spec.top} for each in readers):
            return None
        reader, name = self._behaviour(readers[0]), readers[0].spec.bottom[0]
        before = layers[: layers.index(readers[0])]
        scores = self.graph(selection.needed_for(before, [name])).edge(name).shape
        for shape in (scores[:1], (*scores[:1], 1, *scores[2:]), scores):
            with suppress(DefinitionError):
                blobs = self.infer(reader, (BlobSpec(scores), BlobSpec(shape)), len(readers[0].spec.top), None).blobs
                return None if blobs else shape
        return None


def _add(
    wiring: Wiring, layer: LayerDefinition, behaviour: Layer, specs: Mapping[Edge, BlobSpec], place: int, infer: Infer
) -> dict[Edge, BlobSpec]:
    blobs: Mapping[str, Blob] = {}
    if isinstance(behaviour, Source) and behaviour.is_fed:
        tops = tuple(map(BlobSpec.of, behaviour.abstract_tops()))
    else:
        bottoms = tuple(specs[edge] for edge in wiring.bottoms(layer))
        blobs, tops, *_ = infer(behaviour, bottoms, max(len(layer.spec.top), behaviour.is_loss), None)
    shapes = [dimensions(top.shape) for top in tops]
    for blob in blobs.values():
        blob.filler.check(dimensions(blob.shape))
    if isinstance(behaviour, Source) and not behaviour.has_node:
        if layer.spec.blobs:
            raise DefinitionError("it has blobs, but an input holds no weights. For a constant, use a Parameter layer.")
        return dict(zip(wiring.add_inputs(layer, shapes), tops, strict=True))
    return dict(zip(wiring.add_node(layer, behaviour, blobs, shapes, behaviour.is_loss, place), tops, strict=True))


def _parse(cls: type[Layer], spec: schema.LayerParameter) -> Layer:
    _check_count("bottom", len(spec.bottom), cls.bottom_count)
    _check_count("top", max(len(spec.top), cls.is_loss), cls.top_count)
    behaviour = getattr(cls, "parse_for_compiler", cls.parse)(spec)  # a caffe.Layer's `parse` may be its author's
    if not isinstance(behaviour, Layer):
        raise DefinitionError(f"{cls.__name__}.parse must return the layer, not {behaviour!r}.")
    try:
        hash(behaviour)
    except TypeError as error:
        raise DefinitionError(f"{cls.__name__}.parse must give hashable settings, such as tuples: {error}") from None
    return behaviour


def _check_sized(source: Source, tops: Sequence[str]) -> None:
    for top, shape in zip(tops, source.shapes, strict=True):
        if shape is None or min(shape, default=1) < 1:
            found = "no shape" if shape is None else f"the shape {shape}"
            raise DefinitionError(
                f'its top "{top}" has {found}. Write its sizes in the definition.{_shape_advice("Or give", top)}'
            )
        dimensions(shape)


def _shape_advice(start: str, top: str) -> str:
    """Returns a sentence, with a space before it, if the caller's interface can give a shape."""
    flag = f" {start} the shape: -shape {top}:N,C,H,W."
    commands = dict.fromkeys(("draw", "export", "run", "summary", "test", "time"), flag)
    return advice(python=f' {start} the shape: shapes={{"{top}": (...)}}.', **commands)


def _check_count(side: str, found: int, allowed: int | range) -> None:
    span = range(allowed, allowed + 1) if isinstance(allowed, int) else allowed
    if found not in span:
        needed = f"at least {span.start}" if span.stop == MANY else " or ".join(map(str, span))
        raise DefinitionError(f"it has {found} {side}{'s' * (found != 1)}, but needs {needed}.")


def _check_given_shapes(given: Mapping[str, Shape], layers: Sequence[LayerDefinition]) -> None:
    inputs = dict.fromkeys(top for each in layers if not each.spec.bottom for top in each.spec.top if top != AUTOMATIC)
    for name in given:
        if name not in inputs:
            raise DefinitionError(
                f'a shape is given for "{name}", but the inputs and data-layer tops are {quoted(inputs) or "none"}.'
            )


def _check_types(layers: Sequence[LayerDefinition], classes: Mapping[str, type[Layer]]) -> None:
    """Reports every unknown type at once, each at its first use."""
    unknown: dict[str, LayerDefinition] = {}
    for layer in layers:
        if (name := registry.type_name(layer.spec)) not in classes:
            unknown.setdefault(name, layer)
    if not unknown:
        return
    lines = [_unsupported(layer, name, classes) for name, layer in unknown.items()]
    stop = "\nTo stop before it, name the blobs that you need: "
    remedies = advice(python=f"{stop}outputs=[...].", run=f"{stop}-blobs.", export=f"{stop}-blobs.")
    if first := next((name for name, layer in unknown.items() if layer.spec.type != "Python"), None):
        add = "\nTo add the type, "
        remedies += advice(
            python=f'{add}write a jcaffe.Layer class under @jcaffe.layer("{first}"), or pass it as '
            f'layers={{"{first}": YourClass}}.',
            pycaffe=f'{add}write it as a layer of type: "Python".',
            dnn=f'{add}call dnn.registerLayer("{first}", YourClass).',
            otherwise=f"{add}write a jcaffe.Layer class, and give its module to a command that takes -layers.",
        )
    raise DefinitionError("\n".join(lines) + remedies)


def _unsupported(layer: LayerDefinition, name: str, classes: Mapping[str, type[Layer]]) -> str:
    if layer.spec.type != "Python":
        arrays = advice(python=" To feed arrays in its place, give each of its tops a shape, or pass them as data=.")
        return (
            f'{layer}: Not supported: layer type "{name}".{suggest(name, classes)}{"" if layer.spec.bottom else arrays}'
        )
    return (
        f'{layer}: Not supported here: the Python layer "{name}" of module "{layer.spec.python_param.module}". Run the '
        "net through pycaffe, which calls Python layers: python -m jcaffe.pycaffe SCRIPT, where SCRIPT uses caffe.Net "
        "or caffe.get_solver and can import that module."
    ) + advice(
        python=f' Or write it as a jcaffe.Layer class, and pass layers={{"{name}": YourClass}}.',
        dnn=' Or write it as a layer of dnn, and call dnn_registerLayer("Python", YourClass).',
    )
