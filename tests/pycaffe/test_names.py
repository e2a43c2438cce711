"""Each name in Caffe 1.0's Python package is there, or raises an error that names it."""

import importlib
from pathlib import Path

import pytest

import jcaffe
import jcaffe.pycaffe as caffe
from tests.nets import inner_product, inputs

LISTED = [line.split() for line in (Path(__file__).parent / "scripts/list_names.txt").read_text().splitlines()]
NET = jcaffe.parse_net(inputs(x=(1, 2)) + inner_product("fc", "x", 2, "loss_weight: 1"))

REFUSED = {
    "caffe.io": "resize skimage zoom",
    "caffe.draw": "BLOB_STYLE LAYER_STYLE_DEFAULT NEURON_LAYER_STYLE choose_color_by_layertype get_edge_label "
    "get_layer_label get_pydot_graph",
}
INSTANCES = {  # of the classes that set members in their constructors
    "Net": lambda: caffe.Net(NET, caffe.TEST),
    "Solver": lambda: caffe.SGDSolver(None, net=NET, base_lr=1),
    "Layer": caffe.Layer,
    "Timer": caffe.Timer,
    "SolverParameter": caffe.proto.caffe_pb2.SolverParameter,
}


@pytest.mark.parametrize(("owner", "names"), [(row[0], row[1:]) for row in LISTED], ids=[row[0] for row in LISTED])
def test_every_name_is_there_or_is_refused_by_name(owner, names):
    module, _, cls = owner.partition(":")
    found = importlib.import_module(module.replace("caffe", "jcaffe.pycaffe", 1))
    if cls:
        found = INSTANCES[cls]() if cls in INSTANCES else getattr(found, cls)
    refused = REFUSED.get(owner, "").split()

    assert [name for name in names if name not in refused and not hasattr(found, name)] == []
    for name in refused:
        with pytest.raises(jcaffe.Error, match=f"{owner}.{name}"):
            getattr(found, name)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("NCCL", lambda: caffe.NCCL(None, "uid")),
        ("new_uid", caffe.NCCL.new_uid),
        ("set_solver_count", lambda: caffe.set_solver_count(2)),
        ("set_solver_rank", lambda: caffe.set_solver_rank(1)),
        ("setup", lambda: INSTANCES["Net"]().layers[1].setup([], [])),
        ("reshape", lambda: INSTANCES["Net"]().layers[1].reshape([], [])),
        ("detect_selective_search", lambda: caffe.Detector.detect_selective_search(None, [])),
    ],
)
def test_a_call_that_cannot_have_its_effect_is_refused_by_name(name, call):
    with pytest.raises(jcaffe.Error, match=f"Not supported: .*{name}"):
        call()
