"""Keeps compiled programs and inferred shapes on disk, so that a second start neither traces nor compiles.

JAX's own cache is keyed by the lowered program, and to trace and lower a net takes as long as all the rest of a start.
Here the key is what a program is made from. That cannot be known of a user's layer, so nothing with one in it is kept.
Whoever can write an entry can run code: the command enables the cache, and the library never does.
"""

import functools
import hashlib
import io
import logging
import os
import pickle
import platform
import re
import sys
import threading
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import jaxlib
import numpy as np

from jcaffe import jax_internals
from jcaffe.kernels.cpu import custom_call
from jcaffe.limits import CORES
from jcaffe.runtime.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

_PACKAGE = Path(__file__).parent.parent
_KNOWN_CODE = {"builtins", "collections", "copyreg", "jax", "jaxlib", "jcaffe", "numpy"}
_PROCESSOR = re.compile(r"^(?:vendor_id|cpu family|model|stepping|flags|Features|CPU [a-z]+).*", re.MULTILINE)

_store: Store | None = None
_surroundings = b""


def enable(imported: float) -> None:
    """Turns the cache on, unless JAX's own is off. `imported` is the time at which the import of jcaffe began."""
    global _store, _surroundings
    if not (jax.config.values["jax_enable_compilation_cache"] and hasattr(os, "getuid")):
        return
    sources = sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.binpb")])
    try:
        store = Store(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jcaffe", "programs"))
        is_private, texts = store.is_private(), [path.read_bytes() for path in sources]
        is_as_imported = not any(imported <= path.stat().st_mtime <= time.time() for path in sources)
    except (OSError, RuntimeError):  # as for an account with no home
        return
    if not is_private:
        log.warning("%s is open to other users, so compiled programs are not kept. Remove it.", store.folder)
    elif is_as_imported and texts:
        _store, _surroundings = store, hashlib.sha256(pickle.dumps([texts, _machine()])).digest()


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """Keeps the results of a pure function of jcaffe's on disk."""

    @functools.wraps(function)
    def recall(*arguments: Any) -> T:
        if _store is None:
            return function(*arguments)
        return _recall((function.__qualname__, arguments), lambda: function(*arguments), pickle.dumps, pickle.loads)

    return recall


def jit(
    function: Callable[..., T], identity: Callable[[], Any], options: dict[str, Any], **jit_options: Any
) -> Callable[..., T]:
    """Jits a function with XLA's `options`, and those of `jax.jit`.

    `identity()` must give all that the function depends on, but its arguments.
    """
    jitted, nested = jax.jit(function, compiler_options=options, **jit_options), jax.jit(function, **jit_options)
    static = jit_options.get("static_argnums", ())

    def with_options(*arguments: Any) -> T:
        # Inside another `jit` a function can have no options of its own.
        return (nested if jax_internals.is_inside_transformation() else jitted)(*arguments)

    if _store is None:
        return with_options if options else jitted
    executables: dict[Any, Any] = {}
    lock = threading.Lock()

    def call(*arguments: Any) -> T:
        dynamic = [argument for index, argument in enumerate(arguments) if index not in static]
        leaves, structure = jax.tree.flatten(dynamic)
        if jax_internals.is_traced(leaves):
            return with_options(*arguments)
        kinds = tuple((jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves)
        key = structure, kinds, (constants := tuple(arguments[index] for index in static))
        with lock:
            if (executable := executables.get(key)) is None:
                made_from = identity(), options, structure, repr(kinds), constants, _devices_of(leaves), _back_end()
                executable = _recall(made_from, lambda: jitted.lower(*arguments).compile(), _dump, _load)
                executables[key] = executable
        return executable(*dynamic)

    return call


def _recall(made_from: Any, make: Callable[[], T], dump: Callable[[T], bytes], load: Callable[[bytes], T]) -> T:
    """Loads an entry, or makes and stores it. Whatever goes wrong with an entry, making it afresh is right."""
    assert _store is not None
    key = None
    try:
        key = _key(made_from)
        if (kept := _store.get(key)) is not None:
            return load(kept)
    except Exception:
        log.debug("The cache is passed over.", exc_info=True)
    made = make()
    try:
        if key is not None:
            _store.put(key, dump(made))
    except Exception:
        log.debug("Nothing is written to the cache.", exc_info=True)
    return made


class _KeyWriter(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType) and value.__module__.partition(".")[0] not in _KNOWN_CODE:
            raise pickle.PicklingError(f"{value} may change, and its name stay the same.")
        return NotImplemented


def _key(made_from: Any) -> bytes:
    """Hashes a pickle of what an entry is made from, as `repr` might leave something out."""
    writer = _KeyWriter(text := io.BytesIO())
    writer.fast = True  # so that it does not matter which of the equal values are one object
    writer.dump((_surroundings, repr(sorted(jax.config.values.items())), made_from))
    return hashlib.sha256(text.getvalue()).digest()


def _machine() -> str:
    description = Path("/proc/cpuinfo")
    processor = sorted(set(_PROCESSOR.findall(description.read_text()))) if description.exists() else platform.node()
    cores = os.cpu_count(), CORES
    flags = sorted(pair for pair in os.environ.items() if pair[0].startswith(("XLA_", "LIBTPU_")))
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    return repr((platform.machine(), processor, cores, flags, versions))


def _devices_of(leaves: list[Any]) -> list[Any]:
    """Lists the devices that hold the arrays, and this host's index. A mesh's `repr` leaves them out."""
    shardings = {leaf.sharding for leaf in leaves if isinstance(leaf, jax.Array)}
    return [jax.process_index(), *sorted({repr(jax_internals.devices_of(each)) for each in shardings})]


def _back_end() -> list[tuple[str, str]]:
    return [(device.device_kind, device.client.platform_version) for device in jax.local_devices()]


def _dump(executable: Any) -> bytes:
    return pickle.dumps((custom_call.libraries_of(executable.as_text()), jax_internals.serialize(executable)))


def _load(kept: bytes) -> Any:
    kernels, serialized = pickle.loads(kept)
    for kernel in kernels:
        custom_call.register(kernel)
    return jax_internals.deserialize(serialized)
