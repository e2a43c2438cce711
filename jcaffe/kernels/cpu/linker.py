"""Compiles LLVM's text and loads the machine code into this process.

Kernels read their sizes at run time, so there are few of them. All programs share them, and they stay loaded.
"""

import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from jcaffe.kernels.cpu.emitter import Code
from jcaffe.kernels.cpu.processor import Processor

_lock = threading.RLock()  # LLVM's context is not safe to share


class Library(NamedTuple):
    """One compiled module."""

    name: str  # of its one exported function
    machine_code: bytes  # an object file
    needs: tuple["Library", ...]  # whose functions it calls


loaded: dict[str, Library] = {}


def build(title: str, processor: Processor, define: Callable[[Code, str], Any], *needs: Library) -> Library:
    """Compiles the module that `define(code, name)` emits, which exports a function of that name."""
    define(code := Code(processor), placeholder := "jcaffe_unnamed")
    digest = hashlib.sha256(repr((str(code), processor.name, processor.features)).encode()).hexdigest()
    name = f"jcaffe_{title}_{digest[:12]}"
    return loaded.get(name) or Library(name, _compile(str(code).replace(placeholder, name), processor), needs)


def load(library: Library) -> int:
    """Returns the address of the library's function."""
    from llvmlite import binding as llvm

    with _lock:
        engine = _engine()
        if library.name not in loaded:
            for needed in library.needs:
                load(needed)
            engine.add_object_file(llvm.ObjectFileRef.from_data(library.machine_code))
            engine.finalize_object()
            loaded[library.name] = library
        return engine.get_function_address(library.name)


def _compile(text: str, processor: Processor) -> bytes:
    from llvmlite import binding as llvm

    with _lock:
        machine, module = _machine(processor.triple, processor.name, processor.features), llvm.parse_assembly(text)
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        module.verify()
        # The loops are written as they should run, so a few passes do what the whole pipeline would, and sooner.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
        return machine.emit_object(module)


@functools.cache
def _machine(triple: str, name: str, features: str) -> Any:
    from llvmlite import binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=2, jit=True)


@functools.cache
def _engine() -> Any:
    from llvmlite import binding as llvm

    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine.__wrapped__(llvm.get_process_triple(), "", ""))
