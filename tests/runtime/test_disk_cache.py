"""A second start takes its programs from the disk, unless anything that they are made from has changed."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from PIL import Image

import jcaffe
from jcaffe.compiler import Value
from jcaffe.kernels.cpu.processor import host
from jcaffe.runtime import disk_cache
from jcaffe.runtime.compiled import infer
from jcaffe.runtime.program_cache import programs
from tests.nets import conv, inputs, layer, model_of

X = np.float32([1, 2, 3])


def power(scale):
    return inputs(x=(3,)) + layer("y", "Power", "x", f"power_param {{ scale: {scale} }}")


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs a net as a new process would. Gives its result, and whether any layer was traced."""
    package, traced = tmp_path / "package", []
    package.mkdir()
    (package / "source.py").write_text("")
    monkeypatch.setattr(disk_cache, "_PACKAGE", package)
    monkeypatch.setattr(disk_cache, "_store", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    original = Value.of.__func__
    monkeypatch.setattr(Value, "of", classmethod(lambda *a, **k: traced.append(1) or original(*a, **k)))

    def forget():
        programs.clear()
        infer.cache_clear()
        traced.clear()
        disk_cache._store = None

    def start(text, x=X, imported=np.inf, **options):
        forget()
        disk_cache.enable(imported)
        return jcaffe.load(jcaffe.parse_net(text), **options)(x)["y"].tolist(), bool(traced)

    was_enabled = jax.config.jax_enable_compilation_cache
    jax.config.update("jax_enable_compilation_cache", True)
    yield start
    jax.config.update("jax_enable_compilation_cache", was_enabled)
    forget()


def test_a_second_start_traces_nothing(start):
    assert [start(power(2)), start(power(2), X + 1)] == [([2, 4, 6], True), ([4, 6, 8], False)]


def test_another_definition_shape_or_option_gets_its_own_program(start):
    start(power(2))

    assert start(power(3)) == ([3, 6, 9], True)
    assert start(power(2), X[:2]) == ([2, 4], True)
    assert start(power(2), precision="bfloat16") == ([2, 4, 6], True)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: (disk_cache._PACKAGE / "source.py").write_text("edited = True"),
        lambda patch: patch.setattr("jaxlib.__version__", "0.0"),
        lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_min_max=false"),
        lambda patch: patch.setattr("platform.machine", lambda: "another"),
    ],
    ids=["source", "jaxlib", "flags", "processor"],
)
def test_other_surroundings_get_their_own_program(start, monkeypatch, change):
    start(power(2))

    change(monkeypatch)

    assert start(power(2)) == ([2, 4, 6], True)


def test_other_settings_of_jax_get_their_own_program(start):
    start(power(2))

    with jax.default_matmul_precision("bfloat16"):
        assert start(power(2)) == ([2, 4, 6], True)


def test_source_that_changes_while_it_is_imported_is_not_cached(start, tmp_path):
    start(power(2), imported=time.time() - 60)

    assert not list((tmp_path / "jcaffe" / "programs").iterdir())


def test_a_users_layer_is_never_taken_from_the_disk(start, monkeypatch):
    for factor in (2, 3):
        monkeypatch.setattr(Own, "factor", factor)

        assert start(inputs(x=(3,)) + layer("y", "Own", "x"), layers={"Own": Own})[0] == list(factor * X)


@dataclass(frozen=True)
class Own(jcaffe.Elementwise):
    factor = 1

    def __call__(self, x):
        return self.factor * x


def test_a_fault_names_its_own_line(start):
    reindex = inputs(x=(3,)) + layer("y", "BatchReindex", "x x")

    for blank_lines in (0, 5, 5):
        with pytest.raises(jcaffe.DataError, match=f":{2 + blank_lines}: "):
            start("\n" * blank_lines + reindex)


def test_entries_that_cannot_be_loaded_are_replaced(start, tmp_path):
    start(power(2))
    for path in (tmp_path / "jcaffe" / "programs").iterdir():
        disk_cache._store.put(bytes.fromhex(path.name), b"sealed, but no pickle")

    assert [start(power(2)), start(power(2))] == [([2, 4, 6], True), ([2, 4, 6], False)]


def test_a_folder_that_is_open_to_others_is_not_used(start, tmp_path, caplog):
    start(power(2))
    (tmp_path / "jcaffe" / "programs").chmod(0o777)

    assert start(power(2)) == ([2, 4, 6], True)
    assert "open to other users" in caplog.text


def test_the_command_enables_it_and_the_library_does_not(tmp_path):
    (tmp_path / "net.prototxt").write_text(inputs(x=(1, 1, 1, 2)) + layer("y", "Flatten", "x"))
    Image.fromarray(np.uint8([[7, 9]])).save(tmp_path / "a.png")
    script = """if True:
        import os, sys, jcaffe.cli
        jcaffe.load("net.prototxt")([[[[1, 2]]]])
        assert not os.path.exists("jcaffe")
        sys.argv[1:] = "run -model net.prototxt a.png -level 1".split()
        sys.exit(jcaffe.cli.main())
    """
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "true"}

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=settings, text=True)

    assert "1  9.0000" in printed
    assert list((tmp_path / "jcaffe" / "programs").iterdir())


@pytest.mark.skipif(host() is None, reason="this processor gets XLA's own operations")
def test_a_second_process_takes_the_cpus_kernels_from_the_disk(tmp_path):
    text = (
        inputs(x=(1, 1, 3, 4))
        + conv("c", "x", 3)
        + layer("y", "Pooling", "c", "pooling_param { kernel_h: 1 kernel_w: 2 }")
    )
    (tmp_path / "net.prototxt").write_text(text)
    model, image = model_of(text), np.arange(12, dtype=np.uint8).reshape(3, 4)
    model.net.save_weights(tmp_path / "net.caffemodel", model.params, model.state)
    Image.fromarray(image).save(tmp_path / "a.png")
    script = """if True:
        import sys, jcaffe.cli
        sys.argv[1:] = "run -model net.prototxt -weights net.caffemodel a.png".split()
        assert not jcaffe.cli.main()
        from jcaffe.kernels.cpu import custom_call, linker
        print(sorted(linker.loaded), custom_call.library.cache_info().misses, sep="\\n")
    """
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "true"}

    (*first, made), (*second, made_again) = (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=settings, text=True).splitlines()
        for _ in range(2)
    )

    assert f"{model(image[None, None])['y'].max():.4f}" in "".join(first)
    assert second == first
    assert int(made) > int(made_again) == 0
