"""Defines `Solver`, which offers a solver's definition as a pure training step."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from google.protobuf.message import Message
from jax import Array

from jcaffe.compiler import Tree, listed
from jcaffe.compiler import weights as blobs
from jcaffe.errors import DataError, DefinitionError, WeightsError, advice, located, memory_errors, quoted
from jcaffe.forking import check_not_forked
from jcaffe.formats import files
from jcaffe.formats.definition import Source
from jcaffe.formats.schema import TEST, SolverState
from jcaffe.formats.solver import SolverDefinition, read_solver
from jcaffe.graph import Edge, Graph, Role
from jcaffe.jax_internals import is_inside_transformation, is_traced
from jcaffe.layers import Layer
from jcaffe.runtime import Inputs, Model, Net, checked_key, compile, flatten, merged, padded_batch
from jcaffe.training import initial_weights, optimizers, plateau, rates
from jcaffe.training.average_precision import AP_VERSIONS
from jcaffe.training.devices import Devices, Replicas, choose
from jcaffe.training.initial_weights import InitialWeights, WeightsSource
from jcaffe.training.net_config import NetConfig, Shapes
from jcaffe.training.optimizers import Optimizer
from jcaffe.training.rules import rule_of
from jcaffe.training.step import Metrics, Step, TrainState, carries_of
from jcaffe.training.transfer import check_divides, scatter

log = logging.getLogger(__name__)

SolverSource = files.StrPath | Message | SolverDefinition | None


class Solver:
    """Offers a solver as pure functions, for a training loop of your own. It holds no weights.

    Args:
        source: a solver's prototxt or a `SolverParameter`.
        net: what `compile` takes, or a `Net`, in place of the net that `source` names. It is built for training.
        optimizer: an Optax optimizer, in place of the solver's rate, rule, weight decay and clipping. Its updates are
            scaled by each weight's `lr_mult`, so frozen layers do not move.
        devices: "all", how many, their numbers, or JAX's devices. Each takes a batch of its own.
        precision: as for `compile`, but "float64" is refused.
        shapes: as for `compile`.
        layers: as for `compile`.
        kernels: as for `compile`.
        workspace: as for `compile`.
        room: as for `compile`.
        dialect: as for `compile`.
        remat: as for `compile`.
        exact_shapes: as for `compile`.
        sync_batch_norm: has BatchNorm take its statistics over the batches of all the devices together.
        **fields: those of a solver file, such as `base_lr=0.01`. They override the file's, or stand in for it.

    Raises:
        DefinitionError: the solver, its training net or an option is wrong.
    """

    needs_loss: ClassVar[bool] = True  # pycaffe's scripts may supply the gradients of the outputs themselves

    def __init__(
        self,
        source: SolverSource = None,
        *,
        net: Source | Net | None = None,
        optimizer: Optimizer | None = None,
        devices: Devices = None,
        precision: str | None = None,
        shapes: Shapes | None = None,
        layers: Mapping[str, type[Layer]] | None = None,
        kernels: str | None = None,
        workspace: int | None = None,
        room: int | None = None,
        dialect: str | None = None,
        remat: bool | None = None,
        exact_shapes: bool | None = None,
        sync_batch_norm: bool = False,
        **fields: Any,
    ) -> None:
        check_not_forked()
        self.definition = define(source, net, fields, optimizer)
        self.settings = self.definition.settings
        with located(self.definition.origin):
            rule = rule_of(self.settings)
            rates.check(self.settings)
            for name, choices in (("eval_type", ("classification", "detection")), ("ap_version", tuple(AP_VERSIONS))):
                if (given := getattr(self.settings, name)) not in choices:
                    raise DefinitionError(f'its {name} is "{given}", but must be one of {quoted(choices)}.')
        self.type, self.histories = (rule.name, rule.histories) if optimizer is None else ("Optax", 0)
        for message in rates.missing_fields(self.settings) if optimizer is None else ():
            self.definition.warn_or_raise(message)
        self.config = NetConfig(*self.definition.train_net())
        self.test_configs = [NetConfig(*named) for named in self.definition.test_nets()]
        self.replicas, self.sync_batch_norm = Replicas(choose(devices, self.settings)), bool(sync_batch_norm)

        options: dict[str, Any]
        options = {"precision": precision, "layers": layers, "kernels": kernels, "workspace": workspace, "room": room}
        options |= {"dialect": dialect, "remat": remat, "exact_shapes": exact_shapes}
        self._options: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        self._options["platform"] = self.replicas.device.platform
        self._shapes = dict(shapes or {})
        if isinstance(net, Net):
            self._options = {name: getattr(net.options, name) for name in options} | self._options
            self._options["layers"] = dict(self._options["layers"])
            self._options["platform"] = net.options.platform or self._options["platform"]
            self._shapes = dict(net.options.shapes) | self._shapes
        if self._options.get("precision") == "float64":
            raise DefinitionError('A solver keeps its weights in float32, so it cannot take precision "float64".')
        with self.on_devices():
            self.net = self.config.build(shapes=self._shapes, **self._options)
        self.optimizer = None if optimizer is None else optimizers.with_lr_mult(optimizer, self.net.graph)
        if self.needs_loss and not self.net.graph.losses:
            self.definition.warn_or_raise(
                "the training net has no loss, so nothing is learned. Add a loss layer, or give a top a loss_weight."
            )
        if not any(each.lr_mult for each in flatten(self.net.graph.multipliers).values()):
            log.warning("No weight will be learned: every layer is frozen by lr_mult: 0, or has no weights.")
        self._step = self.compile_step(donate=False)

    def compile_step(self, donate: bool) -> Step:
        """Returns a new `Step` for this solver. With `donate`, it reuses the memory of each train state."""
        return Step(self.net, self.settings, self.replicas, donate, self.sync_batch_norm, self.optimizer)

    @contextmanager
    def on_devices(self) -> Iterator[None]:
        """Makes new arrays on the solver's first device, not on the caller's mesh, and explains a lack of memory."""
        remedy = "Lower batch_size and raise iter_size, or train with remat, or in bfloat16."
        no_mesh = nullcontext() if is_inside_transformation() else jax.set_mesh(None)
        with no_mesh, jax.default_device(self.replicas.device), memory_errors(self.definition.origin, remedy):
            yield

    @cached_property
    def test_nets(self) -> tuple[Net, ...]:
        """Gives the test nets. They are built on first use, as their data may be absent."""
        return tuple(map(self.build, self.test_configs))

    @property
    def batch_sizes(self) -> list[int]:
        """Gives the size of axis 0 of each of the training net's inputs."""
        return [size for name in self.net.inputs for size in self.net.graph.edge(name, first=True).shape[:1]]

    def build(self, config: NetConfig, shapes: Shapes | None = None, **options: Any) -> Net:
        """Builds another net with this solver's compile options. `shapes` and `options` override them."""
        with self.on_devices():
            return config.build(shapes={**config.fitting(self._shapes), **(shapes or {})}, **(self._options | options))

    def init(self, key: Array, weights: InitialWeights = None, *, fresh: Iterable[str] = ()) -> TrainState:
        """Returns the train state at iteration 0: from `weights` for the layers that they hold, else from the fillers.

        Args:
            key: a JAX random key, for the fillers and for training's random stream.
            weights: a file, a `Model`, `(params, state)`, or a list of those, of which later ones win. By default the
                files that the solver's `weights` names.
            fresh: layers that take their fillers although `weights` has them.

        Raises:
            WeightsError: a file cannot be read or does not fit the net, or `fresh` is given without weights.
        """
        check_not_forked()
        with self.on_devices():
            if sources := self.weights_sources(weights):
                params, state = initial_weights.load(self.net.graph, sources, checked_key(key), fresh)
            elif fresh:
                raise WeightsError(f"fresh names {quoted(listed(fresh))}, but there are no weights to start from.")
            else:
                params, state = self.net.init(key)
            if not is_traced(params):
                _warn_of_zeros(self.net.graph, params)
            zeros = jax.tree.map(lambda array: np.zeros(array.shape, np.float32), params)
            return self.train_state(params, state, [zeros] * self.histories, stream_key_data(key))

    def weights_sources(self, weights: InitialWeights) -> Sequence[WeightsSource]:
        """Returns what to fine-tune from: `weights`, or else the files that the solver's own field names."""
        return self.weights_files if weights is None else initial_weights.sources(weights, self.net.graph)

    @property
    def weights_files(self) -> list[files.StrPath]:
        """Gives the files that the solver's field `weights` names."""
        names = (name.strip() for names in self.settings.weights for name in names.split(","))
        return [files.find(name, self.definition.folder) for name in names]

    def train_state(
        self, params: Tree, state: Tree, history: Sequence[Tree], key: Any, stored: SolverState | None = None
    ) -> TrainState:
        """Returns a `TrainState` of these values on the solver's devices, with a recurrent state for each device.

        Its iteration and the states of its optimizer and rate's policy are those of the snapshot `stored`, or new.
        """
        with self.on_devices():
            opt_state = None if self.optimizer is None else self.optimizer.init(params)
            if stored is not None:
                opt_state = optimizers.restore_state(stored.run_state, opt_state)
            stored = stored or SolverState()
            carries = carries_of(self.net.graph, state)
            state = merged(state, {path: jnp.concatenate([x] * self.replicas.count) for path, x in carries.items()})
            counters: Any = np.int32(stored.iter), np.int32(stored.current_step)
            train_state = TrainState(params, state, tuple(history), counters[0], counters[1], key)
            train_state = train_state._replace(plateau=plateau.restored(self.settings, stored), opt_state=opt_state)
            return self.replicas.replicate(train_state)

    def step(self, train_state: TrainState, batch: Inputs | Sequence[Mapping[str, Any]]) -> tuple[TrainState, Metrics]:
        """Runs one iteration, and returns the new train state and the metrics. It is pure and compiled.

        `metrics["loss"]` is the loss before the update.

        With several devices, `batch` joins one batch for each of this host's devices along axis 0. With `iter_size`, it
        is a list of that many such batches, or one that is split into as many along axis 0. Octrees are split between
        objects. Raises `DataError` if the batch cannot be split in this way.
        """
        check_not_forked()
        if not isinstance(train_state, TrainState):
            raise WeightsError(f"step takes the train state from init(), not a {type(train_state).__name__}.")
        passes, devices, capacity = self.settings.iter_size, len(self.replicas.share), self._step.capacity
        if isinstance(batch, list | tuple) and all(isinstance(each, Mapping) for each in batch):
            batches = [capacity.pad(each, devices) for each in batch]
        else:
            batches = _split(capacity.pad(batch, passes * devices), passes)
        if len(batches) != passes:
            raise DataError(f"iter_size is {passes}, but the step was given {len(batches)} batches.")
        # The step is only queued here, and by the time that it runs the caller may have refilled its arrays.
        batches = jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, batches)
        with self.on_devices():
            if self.replicas.count > 1:
                batches = [scatter(each, self.replicas) for each in batches]
            else:
                batches = jax.tree.map(self._on_own_device, batches)
                batches = batches if is_traced(batches) else [padded_batch(self.net, each) for each in batches]
            return self._step(train_state, batches)

    def _on_own_device(self, x: Any) -> Any:
        """Moves an array that is committed to another device. The compiled step copies any other itself."""
        is_elsewhere = isinstance(x, Array) and not is_traced(x) and x.devices() != {self.replicas.device}
        return jax.device_put(x, self.replicas.device) if is_elsewhere else x

    def model(self, train_state: TrainState, definition: Source | None = None, **compile_options: Any) -> Model:
        """Returns the weights as a `Model`: in the net's test phase, or in `definition`, such as a deploy file.

        `compile_options` are those of `compile`. Raises `WeightsError` if a layer needs weights that were not trained.
        """
        check_not_forked()
        if definition is None:
            config = (*self.test_configs, self.config.in_phase(TEST))[0]
            trained = {name: self.net.graph.edge(name, first=True).shape for name in self.net.inputs}
            compile_options["shapes"] = {**config.fitting(trained), **compile_options.get("shapes", {})}
            net = self.build(config, **compile_options)
        else:
            net = compile(definition, **(self._options | compile_options))
        if untrained := self.untrained(net):
            raise WeightsError(
                f"{net.definition.origin}: the layers {quoted(untrained)} need weights, but the training net has none "
                "of those names. Rename them." + advice(python=" Or stop before them with outputs=[...].")
            )
        with self.on_devices():
            return Model(net, *self.share(train_state, net, blobs.fill(net.graph, None, {})))

    def untrained(self, net: Net) -> list[str]:
        """Names the layers of `net` with a blob that neither the training net nor their definition gives."""
        own = [node for node in net.graph if any(slot.owned for slot in node.stored)]
        trained = blobs.counterparts(self.net.graph, net.graph)
        lacking = set(blobs.lacking(net.graph, {}))
        return [node.weights_name for node in own if node not in trained and node.weights_name in lacking]

    def share(self, train_state: TrainState, net: Net, own: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        """Returns `own`, the params and state of another net, with the trained arrays of each layer that both have."""
        return blobs.shared(
            self.net.graph, self.replicas.local((train_state.params, train_state.state)), net.graph, own
        )

    def __repr__(self) -> str:
        return f"Solver({self.type}, {self.net!r}, devices={self.replicas.devices})"


def define(
    source: SolverSource, net: Source | Net | None, fields: Mapping[str, Any], optimizer: Optimizer | None = None
) -> SolverDefinition:
    """Reads a solver's definition, with `net` and `fields` in place of its own, and without what `optimizer` replaces.

    A `Net` supplies its definition, and also the level and stages for training.
    """
    named: dict[str, Any] = {} if net is None else {"net": net}
    if isinstance(net, Net):
        state = {"level": net.options.level, "stage": net.options.stages}
        named = {"net": net.definition} | ({"train_state": state} if any(state.values()) else {})
    definition = read_solver(source, {**named, **fields})
    return definition if optimizer is None else optimizers.without_update_fields(definition, list(fields))


def key_of(seed: int) -> Array:
    """Returns the JAX random key for a solver's `random_seed`."""
    return jax.random.key(seed % 2**32)


def stream_key_data(key: Array) -> Array:
    """Derives the two uint32 words that seed training's random stream, which is independent of the fillers' stream."""
    return jax.random.bits(jax.random.fold_in(key, 2**31 - 1), (2,), jnp.uint32)


def _split(batch: Inputs, parts: int) -> list[Inputs]:
    if parts == 1:
        return [batch]
    check_divides(batch, parts, "passes of iter_size")

    def part(index: int) -> Inputs:
        return jax.tree.map(lambda x: x[index * len(x) // parts : (index + 1) * len(x) // parts], batch)

    return [part(index) for index in range(parts)]


def _warn_of_zeros(graph: Graph, params: Tree) -> None:
    """Warns if weights that start at zero keep the net from learning.

    One layer of zeros still learns. Of two in a row, each leaves the other without a gradient.
    """
    constant: set[Edge] = set()  # blobs that no longer depend on the data
    zeros, is_stuck = [], False
    for node in graph:
        filters = [slot for slot in node.stored if slot.role is Role.LEARNED and len(slot.shape) > 1]
        is_zero = bool(filters) and not any(np.any(np.asarray(params[slot.owner][slot.name])) for slot in filters)
        is_cut_off = bool(node.bottoms) and constant.issuperset(node.bottoms)
        if is_zero or is_cut_off:
            constant.update(node.tops)
        zeros += [node.name] * is_zero
        is_stuck |= is_zero and is_cut_off
    if is_stuck:
        log.warning(
            "The net cannot learn: the weights of %s start at zero, which is the default filler, so no gradient "
            'passes through them. Give each a weight_filler { type: "xavier" }, or start from trained weights.',
            quoted(zeros),
        )
