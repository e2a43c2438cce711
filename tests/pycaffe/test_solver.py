import jax
import pytest

import jcaffe
import jcaffe.pycaffe as caffe
from jcaffe.pycaffe import runtime
from tests.nets import assert_close, inner_product, inputs, normal


def solver_of(more="loss_weight: 1", outputs=2, **fields):
    net = jcaffe.parse_net("force_backward: true " + inputs(z=(2, 3)) + inner_product("made", "z", outputs, more))
    return caffe.SGDSolver(None, net=net, base_lr=0.5, **fields)


def test_a_net_with_no_loss_learns_from_the_diffs_that_the_script_writes():
    solver, z, diff = solver_of(""), normal(2, 3), normal(2, 2)
    before = solver.net.params["made"][0].data.copy()
    solver.net.forward(z=z)
    solver.net.blobs["made"].diff[...] = diff

    solver.step(1)

    assert_close(solver.net.params["made"][0].data, before - 0.5 * diff.T @ z)


@pytest.mark.parametrize("is_held", [False, True])
def test_after_a_step_a_weights_diff_is_its_update(is_held):
    solver = solver_of(momentum=0.9)
    solver.net.blobs["z"].data[...] = normal(2, 3)
    weight = solver.net.params["made"][0]
    held = weight.diff if is_held else None

    for _ in range(3):
        before = weight.data.copy()
        solver.step(1)
        assert abs(before - weight.data).min() > 0
        assert_close(held if is_held else weight.diff, before - weight.data)


def test_it_compiles_once_and_stays_on_the_device_that_was_chosen(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(runtime, "_devices", {})
    caffe.set_device(1)
    solver = solver_of(outputs=7, iter_size=2, momentum=0.9, snapshot_prefix=str(tmp_path / "run"))
    caffe.set_device(0)
    seen, blob = [], solver.net.params["made"][0]
    solver.add_callback(lambda: None, lambda: seen.append(blob.gradient().device))

    with jax.log_compiles():
        solver.step(1)
        assert "Compiling" in caplog.text
        solver.snapshot()
        solver.restore(tmp_path / "run_iter_1.solverstate")
        caplog.clear()
        solver.step(2)

    assert "Compiling" not in caplog.text
    arrays = jax.tree.leaves((solver.net.to_model().params, solver._progress))
    assert {array.device for array in arrays} == set(seen) == {jax.devices()[1]}
    assert jax.numpy.zeros(()).device == jax.devices()[0]


def test_a_net_moves_to_a_device_that_is_chosen_after_it_is_built(monkeypatch):
    monkeypatch.setattr(runtime, "_devices", {})
    solver = solver_of()

    caffe.set_device(1)
    solver.step(1)

    assert {array.device for array in jax.tree.leaves(solver.net.to_model().params)} == {jax.devices()[1]}


def test_edited_settings_count_or_are_refused():
    solver = solver_of()
    solver.step(1)
    weight = solver.net.params["made"][0].data.copy()  # its gradient is zero, as the input is

    solver.param.weight_decay = 1
    solver.step(1)

    assert_close(solver.net.params["made"][0].data, weight / 2)
    solver.param.type = "Adam"
    with pytest.raises(jcaffe.DefinitionError, match="cannot change to Adam"):
        solver.step(1)


def test_a_test_iter_of_zero_keeps_the_test_net_but_never_runs_it():
    solver, passes = solver_of(test_iter=0, test_interval=1, max_iter=2, snapshot_after_train=False), []
    solver.test_nets[0].before_forward(passes.append)

    solver.solve()

    assert (solver.iter, passes) == (2, [])
