"""Checks the options of `compile`, and makes them hashable."""

import math
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax

from jcaffe.errors import DefinitionError, quoted
from jcaffe.formats import schema
from jcaffe.formats.dialects import DIALECTS
from jcaffe.graph import Shape
from jcaffe.kernels.target import PLATFORMS, PRECISIONS, Target
from jcaffe.layers import Layer


@dataclass(frozen=True)
class Options:
    phase: str
    level: int
    stages: tuple[str, ...]
    shapes: tuple[tuple[str, Shape], ...]
    outputs: tuple[str, ...] | None
    layers: tuple[tuple[str, type[Layer]], ...]
    precision: str
    kernels: str
    platform: str | None
    workspace: int
    room: int
    dialect: str | None
    exact_shapes: bool
    remat: bool
    batch_axis: str | None

    @classmethod
    def of(
        cls,
        phase: str,
        level: int,
        stages: Iterable[str],
        shapes: Mapping[str, Sequence[int]] | None,
        outputs: Iterable[str] | None,
        layers: Mapping[str, type[Layer]] | None,
        precision: str,
        kernels: str,
        platform: str | None,
        workspace: int,
        room: int,
        dialect: str | None,
        exact_shapes: bool,
        remat: bool,
        batch_axis: str | None,
    ) -> Self:
        try:
            sizes = {name: tuple(map(operator.index, shape)) for name, shape in dict(shapes or {}).items()}
        except (TypeError, ValueError):
            raise DefinitionError(f'shapes must look like {{"data": (1, 3, 224, 224)}}, not {shapes!r}.') from None
        if not isinstance(layers or {}, Mapping):
            raise DefinitionError(f'layers must look like {{"Type": YourClass}}, not {layers!r}.')
        if not isinstance(level, int):
            raise DefinitionError(f"level must be an integer, not {level!r}.")
        if not isinstance(batch_axis, str | None):
            raise DefinitionError(f"batch_axis must be the name of an axis of shard_map or vmap, not {batch_axis!r}.")
        return cls(
            _one_of("phase", str(phase).lower(), ("train", "test")),
            level,
            tuple(sorted(set(_names("stages", stages)))),
            tuple(sorted(sizes.items())),
            None if outputs is None else _names("outputs", outputs),
            tuple(sorted((layers or {}).items())),
            _one_of("precision", precision, (*PRECISIONS, "float64")),
            _one_of("kernels", kernels, ("tuned", "direct", "plain")),
            None if platform is None else _one_of("platform", platform, PLATFORMS),
            _whole("workspace", workspace),
            _whole("room", room),
            None if dialect is None else _one_of("dialect", str(dialect).lower(), DIALECTS),
            bool(exact_shapes) or precision == "float64",  # tiles and padded batches are staged in float32
            bool(remat),
            batch_axis,
        )

    @property
    def caffe_phase(self) -> schema.Phase:
        return schema.TRAIN if self.phase == "train" else schema.TEST

    def target(self, inference: bool) -> Target:
        platform = self.platform or jax.default_backend()
        plain, winograd = self.kernels == "plain" or self.precision == "float64", self.kernels == "tuned"
        return Target(platform, self.precision, plain, inference, winograd, batch_axis=self.batch_axis)

    @property
    def dtype(self) -> Any:
        """Gives the type of the net's weights and outputs. Raises `DefinitionError` if JAX would round it."""
        self.check_x64()
        return Target(precision=self.precision).dtype

    def check_x64(self) -> None:
        """Raises `DefinitionError` if the net is in float64, but JAX would silently compute it in float32."""
        if self.precision == "float64" and not is_x64_enabled():
            raise DefinitionError(
                'precision="float64" needs JAX\'s 64-bit mode, which is off. Compile and call the net inside '
                '"with jax.enable_x64():", or first call jax.config.update("jax_enable_x64", True).'
            )


def is_x64_enabled() -> bool:
    """Tells whether JAX has 64-bit types at this moment, in this thread."""
    return jax.dtypes.canonicalize_dtype(float) == "float64"


def listed(values: Any) -> tuple[Any, ...]:
    """Returns values as a tuple. A single value, such as a string, becomes a tuple of one."""
    return tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)


def _names(option: str, values: Iterable[str]) -> tuple[str, ...]:
    names = listed(values)
    if not all(isinstance(name, str) for name in names):
        raise DefinitionError(f"{option} must be names, not {names!r}.")
    return names


def _whole(option: str, value: Any) -> int:
    if not isinstance(value, numbers.Real) or not 1 <= float(value) < math.inf:
        raise DefinitionError(f"{option} must be a number of at least 1, not {value!r}.")
    return math.ceil(float(value))


def _one_of(option: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise DefinitionError(f"{option} must be one of {quoted(choices)}, not {value!r}.")
    return value
