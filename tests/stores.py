"""Small databases, pictures and data layers for tests."""

import importlib.util
import io

import numpy as np
import pytest
from PIL import Image

import jcaffe
from jcaffe.formats.database import new_database, open_database
from jcaffe.formats.datum import byte_record
from jcaffe.formats.schema import Datum

HAS_PLYVEL = importlib.util.find_spec("plyvel") is not None
needs_plyvel = pytest.mark.skipif(not HAS_PLYVEL, reason="plyvel has no wheel for this Python")
each_backend = pytest.mark.parametrize("backend", ["lmdb", pytest.param("leveldb", marks=needs_plyvel)])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def png(pixels):
    """The file of a (height, width) or (height, width, RGB or RGBA) array."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def write_database(path, values, backend="lmdb"):
    """Each value is a record's bytes, or pixels whose label is their number."""
    records = [value if isinstance(value, bytes) else byte_record(value, n) for n, value in enumerate(values)]
    with new_database(path, backend) as draft:
        draft.put([(b"%04d" % number, record) for number, record in enumerate(records)])


def read_database(path, backend="lmdb"):
    return {key.decode(): Datum.FromString(value) for key, value in open_database(path, backend).scan()}


def data_layer(kind, settings, tops=("data", "label")):
    return f'layer {{ name: "source" type: "{kind}" top: {list(tops)} {settings} }}'


def database_layer(batch_size, transform="", backend="lmdb"):
    """Reads the database "db"."""
    param = f'data_param {{ source: "db" batch_size: {batch_size} backend: {backend.upper()} }}'
    return data_layer("Data", f"{param} transform_param {{ {transform} }}")


def compiled(text, phase="train", **options):
    return jcaffe.compile(jcaffe.parse_net(text), phase=phase, **options)


def take(batches, count, top="label"):
    """One top of the next items, as one array. Closes the iterator."""
    with batches:
        return np.stack([next(batches)[top] for _ in range(count)])


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    """Runs each test of a module that imports it in an empty folder."""
    monkeypatch.chdir(tmp_path)
