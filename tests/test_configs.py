from pathlib import Path

import pytest

import jcaffe
from jcaffe.view.table import rows

CONFIGS = Path(__file__).parent.parent / "configs"
NETS = {"lenet": (10, 431_080), "cifar10": (10, 288_746), "resnet18": (1000, 11_689_512)}


@pytest.mark.parametrize("name", NETS)
def test_the_deploy_stage_gives_probabilities(name):
    classes, parameters = NETS[name]

    net = jcaffe.compile(CONFIGS / name / "net.prototxt", stages=["deploy"])

    assert (net.inputs, net.outputs) == (("data",), ("prob",))
    assert net.graph.edge("prob").shape == (1, classes)
    assert sum(row.parameters for row in rows(net)) == parameters


@pytest.mark.parametrize("name", NETS)
def test_the_solver_trains_and_tests_the_layers_that_are_deployed(name, monkeypatch):
    monkeypatch.chdir(CONFIGS.parent)
    deployed = jcaffe.compile(CONFIGS / name / "net.prototxt", stages=["deploy"]).graph

    solver = jcaffe.Solver(f"configs/{name}/solver.prototxt", shapes={"data": deployed.inputs[0].shape, "label": (1,)})

    assert solver.net.outputs == ("loss",)
    assert solver.net.graph.multipliers == deployed.multipliers
    assert "accuracy" in solver.test_nets[0].outputs


def test_resnet18_has_the_map_sizes_of_the_pytorch_model():
    graph = jcaffe.compile(CONFIGS / "resnet18/net.prototxt", stages=["deploy"]).graph

    assert [graph.edge(f"layer{stage}.1").shape[2] for stage in (1, 2, 3, 4)] == [56, 28, 14, 7]
