"""The kernels meet XLA's interface as its header spells it, on every processor, and there are only so many of them."""

import ctypes
import re
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from checks.kernels import guards
from checks.kernels.cases import KINDS, Draw
from checks.kernels.guards import Frame, sized
from jcaffe.kernels import target
from jcaffe.kernels.cpu import custom_call, ffi, linker, processor, tuning
from jcaffe.kernels.cpu.processor import Processor, host
from jcaffe.kernels.pooling import _Sum
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from tests.nets import CLASSIFIER, assert_close, conv, inner_product, inputs, layer, model_of, normal

X = normal(4, 40, 3).round()
SUMS = X[:, ::2] + X[:, 1::2]


@pytest.fixture
def call(monkeypatch):
    """A kernel that adds pairs on many threads, a frame for it, and its result."""
    monkeypatch.setattr(tuning, "WORK_FOR_A_THREAD", 1)
    made = []

    def note(library, settings, operands, shapes, aliases):
        results = [guards.Guarded(shape).array for shape in shapes]
        made.extend([library, Frame(settings, [X], results), results[0]])
        return results

    monkeypatch.setattr(custom_call, "call", note)
    _Sum(Target(cpu=replace(host(), threads=12)), Window((2,), (2,), ((0, 0),), (1,))).fast(jax.device_put(X))
    return made


DAMAGE = {
    "major version": lambda call: setattr(call.api.version, "major", ffi.MAJOR_VERSION + 1),
    "frame": lambda call: shrink(call.frame),
    "api": lambda call: shrink(call.api),
    "operands": lambda call: shrink(call.frame.operands),
    "larger operands": lambda call: shrink(call.frame.operands, -8),
    "results": lambda call: shrink(call.frame.results),
    "attributes": lambda call: shrink(call.frame.attributes),
    "buffer": lambda call: shrink(call.results[0]),
}


def shrink(structure, by=8):
    structure.struct_size -= by


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_another_version_or_size_gives_an_error_and_touches_nothing(call, damage):
    library, frame, y = call
    damage(frame)

    assert frame.run(library)
    ((code, message),) = frame.errors
    assert (code, "kernels='plain'" in message) == (ffi.FAILED_PRECONDITION, True)
    assert np.isnan(y).all()


def test_a_later_version_that_appends_fields_is_accepted(call):
    library, frame, y = call
    frame.api.version.minor += 1
    for structure in (frame.frame, frame.api, frame.frame.attributes, frame.results[0]):
        shrink(structure, -16)

    assert frame.run(library) is None
    np.testing.assert_array_equal(y, SUMS)


@pytest.mark.parametrize(("missing", "expected"), [(0, ffi.MINOR_VERSION), (4, 0)], ids=["whole", "too small"])
def test_a_question_about_the_version_is_answered_and_runs_nothing(call, missing, expected):
    library, frame, y = call
    shrink(metadata := sized(ffi.Metadata), missing)
    question = sized(ffi.MetadataExtension, type=ffi.METADATA_EXTENSION, metadata=ctypes.addressof(metadata))
    frame.frame.extension = ctypes.addressof(question)

    assert frame.run(library) is None
    assert metadata.version.minor == expected
    assert np.isnan(y).all()


@pytest.mark.parametrize("error", [None, 1], ids=["busy", "absent"])
def test_the_caller_does_all_the_work_if_the_pool_does_none(call, error):
    (library, frame, y), waiting = call, []
    frame.schedule = lambda work: waiting.append(work) or error

    assert frame.run(library) is None
    np.testing.assert_array_equal(y, SUMS)

    y[...] = 7
    for work in [] if error else waiting:  # they start after the call has returned
        work()
    assert waiting
    assert (y == 7).all()


HEADER = re.sub(r"//.*", "", Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text())


def c_structure(name):
    """Lays out a structure of the header. A field is a pointer, another structure, a word, or else an int."""
    body = re.search(rf"struct {name} {{(.*?)}}", HEADER, re.DOTALL)[1]
    fields = []
    for line in re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\)", r"void* \1", body).split(";")[:-1]:
        kind, field = line.strip().rsplit(maxsplit=1)
        if "*" in line or kind in ("size_t", "int64_t"):
            fields.append((field, ctypes.c_int64))
        else:
            fields.append((field, c_structure(kind) if f"struct {kind} {{" in HEADER else ctypes.c_int32))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


EXTENSION_BASE = re.search(r"XLA_FFI_(\w+) extension_base;", HEADER)[1]  # JAX 0.12 has renamed it
SPELLINGS = [
    (ffi.Version, "Api_Version", {"major": "major_version", "minor": "minor_version"}),
    (ffi.Metadata, "Metadata", {"version": "api_version"}),
    (ffi.MetadataExtension, "Metadata_Extension", dict.fromkeys(["struct_size", "type", "next"])),
    (ffi.MetadataExtension, EXTENSION_BASE, {"metadata": None}),
    (
        ffi.Api,
        "Api",
        {
            "version": "api_version",
            "internal": "internal_api",
            "unused": None,
            "create_error": "XLA_FFI_Error_Create",
            "schedule": "XLA_FFI_ThreadPool_Schedule",
        },
    ),
    (ffi.ErrorRequest, "Error_Create_Args", {"code": "errc"}),
    (ffi.ScheduleRequest, "ThreadPool_Schedule_Args", {"context": "ctx", "function": "task", "argument": "data"}),
    (ffi.Buffer, "Buffer", {"dimensions": "dims"}),
    (ffi.Buffers, "Args", {"count": "size", "items": "args"}),
    (ffi.Buffers, "Rets", {"count": "size", "items": "rets"}),
    (ffi.Attributes, "Attrs", {"count": "size", "items": "attrs"}),
    (ffi.CallFrame, "CallFrame", {"context": "ctx", "operands": "args", "results": "rets", "attributes": "attrs"}),
    (ffi.ArrayAttribute, "Array", {}),
]


@pytest.mark.parametrize(("ours", "name", "spellings"), SPELLINGS, ids=[each[1] for each in SPELLINGS])
def test_each_field_lies_where_jaxlibs_header_has_it(ours, name, spellings):
    theirs, spellings = c_structure(f"XLA_FFI_{name}"), {"extension": "extension_start", **spellings}

    for field, _ in ours._fields_:
        if spelling := spellings.get(field, field):
            found, expected = getattr(ours, field), getattr(theirs, spelling)
            assert (field, found.offset, found.size) == (field, expected.offset, expected.size)


def test_the_constants_are_those_of_jaxlibs_header():
    def constant(name):
        return int(re.search(rf"XLA_FFI_{name}[ =]+(\d+)", HEADER)[1])

    assert constant("API_MAJOR") == ffi.MAJOR_VERSION
    assert constant("API_MINOR") >= ffi.MINOR_VERSION
    assert constant("Extension_Metadata") == ffi.METADATA_EXTENSION
    assert constant("Error_Code_FAILED_PRECONDITION") == ffi.FAILED_PRECONDITION


def test_every_kernel_compiles_for_aarch64(monkeypatch):
    arm, libraries = Target(cpu=Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4, 32)), set()

    def note(library, settings, operands, shapes, aliases):
        libraries.update([library, *library.needs])
        return list(map(jax.numpy.zeros, shapes))

    def both_ways(op, operands):
        results = op.fast(*operands)
        op.fast_gradients(operands, results, results, jax.tree.map(lambda x: x.dtype == np.float32, operands))

    monkeypatch.setattr(custom_call, "call", note)
    for case in (kind(Draw(seed)) for kind in KINDS for seed in range(10)):
        with monkeypatch.context() as patch:
            for name, value in case.tuning.items():
                patch.setattr(tuning, name, value)
            if case.has_gradients:
                jax.eval_shape(lambda operands, op=case.operation(arm): both_ways(op, operands), case.operands)  # noqa: B008

    assert {each.name.split("_")[1] for each in libraries} >= {k.__name__ for k in custom_call.Kernel.__subclasses__()}
    assert {(each.machine_code[:4], each.machine_code[18]) for each in libraries} == {(b"\x7fELF", 183)}  # EM_AARCH64


@pytest.mark.parametrize(
    ("triple", "features", "lanes"),
    [
        ("x86_64-unknown-linux-gnu", "avx2 fma avx512f avx512vl avx512dq avx512bw", 16),
        ("x86_64-unknown-linux-gnu", "avx2 fma avx512f", 8),
        ("x86_64-unknown-linux-gnu", "avx", None),
        ("arm64-apple-darwin23", "", 4),
        ("riscv64-unknown-linux-gnu", "v", None),
    ],
)
def test_the_vector_unit_is_told_from_the_processors_features(monkeypatch, triple, features, lanes):
    from llvmlite import binding

    monkeypatch.setattr(binding, "get_process_triple", lambda: triple)
    monkeypatch.setattr(
        binding, "get_host_cpu_features", lambda: binding.FeatureMap(dict.fromkeys(features.split(), True))
    )

    assert getattr(processor.host.__wrapped__(), "lanes", None) == lanes


def test_a_processor_without_a_vector_unit_gets_xlas_operations(monkeypatch, fresh_programs):
    def results(**options):
        model, x = model_of(CLASSIFIER, **options), normal(2, 3, 8, 8)
        gradient = jax.jit(jax.grad(lambda model: (model(x)["fc"] ** 2).sum()))
        return model(x), gradient(model).params

    expected = results(kernels="plain")
    monkeypatch.setattr(target, "host", lambda: None)
    monkeypatch.setattr(custom_call, "call", lambda *_: pytest.fail("A kernel was called."))

    assert_close(results(), expected)


def test_new_shapes_and_nets_load_no_more_kernels():
    def run(number):
        shape = (4 + number, 2 + 5 * number, 9 + number, 20 - number)
        model = model_of(
            inputs(x=shape),
            conv("a", "x", 3 + 9 * number, f"kernel_size: {2 + number} pad: {number} stride: 2"),
            layer("r", "ReLU", "a", f"relu_param {{ negative_slope: {number / 10} }}"),
            layer("n", "LRN", "r", f"lrn_param {{ alpha: {1 + number} }}"),
            layer("p", "Pooling", "n", f"pooling_param {{ kernel_size: {2 + 2 * number} }}"),
            inner_product("y", "p", 2 + number),
        )
        model(normal(*shape))
        return set(linker.loaded)

    first = run(0)

    assert first
    assert run(1) == run(2) == first
