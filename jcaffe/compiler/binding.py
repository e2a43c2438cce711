"""Builds the graph of a definition: finds each layer's class, lets it check its settings, and infers its tops."""

from collections.abc import Mapping, Sequence

from jcaffe.compiler.evaluate import infer
from jcaffe.compiler.options import Options
from jcaffe.compiler.values import Form
from jcaffe.errors import DefinitionError, located, quoted, suggest
from jcaffe.formats import schema
from jcaffe.formats.definition import Definition, LayerDefinition
from jcaffe.graph import Edge, Graph, Shape, selection
from jcaffe.graph.wiring import Wiring
from jcaffe.layers import MANY, Blob, Layer, registry
from jcaffe.layers.checks import dimensions
from jcaffe.layers.sources import Source


def build_graph(definition: Definition, options: Options) -> Graph:
    net, given = definition.net, dict(options.shapes)
    phase = options.caffe_phase
    state = schema.NetState(phase=phase, level=options.level, stage=[*net.state.stage, *options.stages])
    classes = registry.available(dict(options.layers))

    layers = selection.in_state(definition.layers, state)
    with located(definition.origin):
        if not layers:
            raise DefinitionError(f"no layer belongs to phase {options.phase}, level {state.level} and these stages.")
        _check_given_shapes(given, layers)
        if options.outputs is not None:
            layers = selection.needed_for(layers, options.outputs)
    _check_types(layers, classes)
    for layer in definition.layers:
        if registry.type_name(layer.spec) in classes:
            layer.check_blocks()

    wiring = Wiring(layers, net.force_backward)
    forms: dict[Edge, Form] = {}
    for layer in layers:
        spec = definition.with_files_found(layer.spec)
        spec.phase = spec.phase if spec.HasField("phase") else phase
        with located(layer):
            behaviour = _parse(classes[registry.type_name(spec)], spec)
            if isinstance(behaviour, Source):
                behaviour = _sized(behaviour, spec.top, given)
            forms.update(_add(wiring, layer, behaviour, forms))
    return wiring.finish(net.name)


def _add(wiring: Wiring, layer: LayerDefinition, behaviour: Layer, forms: Mapping[Edge, Form]) -> dict[Edge, Form]:
    blobs: Mapping[str, Blob] = {}
    if isinstance(behaviour, Source) and behaviour.is_fed:
        tops = tuple(Form(shape or ()) for shape in behaviour.shapes)
    else:
        bottoms = tuple(forms[edge] for edge in wiring.bottoms(layer))
        blobs, tops = infer(behaviour, bottoms, max(len(layer.spec.top), behaviour.is_loss))
    shapes = [dimensions(top.shape) for top in tops]
    for blob in blobs.values():
        blob.filler.check(dimensions(blob.shape))
    if isinstance(behaviour, Source) and not behaviour.has_node:
        return dict(zip(wiring.add_inputs(layer, shapes), tops, strict=True))
    return dict(zip(wiring.add_node(layer, behaviour, blobs, shapes, behaviour.is_loss), tops, strict=True))


def _parse(cls: type[Layer], spec: schema.LayerParameter) -> Layer:
    _check_count("bottom", len(spec.bottom), cls.bottom_count)
    _check_count("top", max(len(spec.top), cls.is_loss), cls.top_count)
    behaviour = cls.parse(spec)
    try:
        hash(behaviour)
    except TypeError as error:
        raise DefinitionError(f"{cls.__name__}.parse must give hashable settings, such as tuples: {error}") from None
    return behaviour


def _sized(source: Source, tops: Sequence[str], given: Mapping[str, Shape]) -> Source:
    source = source.sized([given.get(top) for top in tops])
    for top, shape in zip(tops, source.shapes, strict=True):
        if shape is None or min(shape, default=1) < 1:
            found = "no shape" if shape is None else f"the shape {shape}"
            raise DefinitionError(f'its top "{top}" has {found}. Give its sizes with shapes={{"{top}": (...)}}.')
        dimensions(shape)
    return source


def _check_count(side: str, found: int, allowed: int | range) -> None:
    span = range(allowed, allowed + 1) if isinstance(allowed, int) else allowed
    if found not in span:
        needed = f"at least {span.start}" if span.stop == MANY else " or ".join(map(str, span))
        raise DefinitionError(f"it has {found} {side}{'s' * (found != 1)}, but needs {needed}.")


def _check_given_shapes(given: Mapping[str, Shape], layers: Sequence[LayerDefinition]) -> None:
    inputs = [top for layer in layers if not layer.spec.bottom for top in layer.spec.top]
    for name in given:
        if name not in inputs:
            raise DefinitionError(f'shapes names "{name}", but the inputs and data-layer tops are {quoted(inputs)}.')


def _check_types(layers: Sequence[LayerDefinition], classes: Mapping[str, type[Layer]]) -> None:
    """Reports every unknown type at once, each at its first use."""
    unknown: dict[str, LayerDefinition] = {}
    for layer in layers:
        if (name := registry.type_name(layer.spec)) not in classes:
            unknown.setdefault(name, layer)
    if unknown:
        lines = [
            f'{layer}: Not supported: layer type "{name}".{suggest(name, classes)}' for name, layer in unknown.items()
        ]
        first = next(iter(unknown))
        raise DefinitionError(
            "\n".join(lines) + f'\nTo register a type, write a jcaffe.Layer class under @jcaffe.layer("{first}"), or '
            f'pass layers={{"{first}": YourClass}}. To stop before it, pass outputs=[...].'
        )
