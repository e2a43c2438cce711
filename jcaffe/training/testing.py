"""Sets up a run's tests: their nets, their data and their metrics."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jcaffe.compiler import Tree, weights
from jcaffe.errors import DataError, DefinitionError, located, quoted
from jcaffe.formats.schema import TEST, RunState
from jcaffe.formats.solver import SolverDefinition, read_solver
from jcaffe.runtime import CapacityPlanner, Net
from jcaffe.training import feeds, initial_weights
from jcaffe.training.callbacks import Metric
from jcaffe.training.evaluation import detection_outputs
from jcaffe.training.feeds import Data, DataSource, UserData
from jcaffe.training.initial_weights import WeightsSource
from jcaffe.training.net_config import NetConfig
from jcaffe.training.snapshots import restore_carries
from jcaffe.training.solver import Solver, key_of
from jcaffe.training.step import TrainState

log = logging.getLogger(__name__)


@dataclass
class Test:
    """A test net with its data, and the blobs that it does not share with the training net."""

    index: int
    net: Net
    data_source: DataSource
    params: Tree
    state: Tree
    metrics: list[Metric] = field(default_factory=list)
    capacity: CapacityPlanner = field(default_factory=CapacityPlanner)

    @property
    def score_names(self) -> list[str]:
        """Names its scores that are one number."""
        net = self.net
        scalars = [name for name in net.outputs if math.prod(net.graph.edge(name).shape) == 1]
        names = ["loss"] * bool(net.graph.losses) + scalars + detection_outputs(net)
        return list(dict.fromkeys([*names, *(metric.name for metric in self.metrics)]))


def with_test_data(
    definition: SolverDefinition, test_data: Data, batch_size: int | None
) -> tuple[SolverDefinition, list[UserData]]:
    """Returns the solver's definition with tests on `test_data` added, and the data for each test net.

    Unless the solver says otherwise, a test covers the data once, and runs at the start and at the end.
    """
    settings, single_pass = definition.settings, not definition.settings.test_iter
    fields: dict[str, Any] = {
        "test_interval": settings.test_interval or max(settings.max_iter, 1),
        "test_iter": settings.test_iter[:] or 1,
    }
    if definition.nets.keys() <= {"train_net", "train_net_param"}:
        config = NetConfig(*definition.train_net()).in_phase(TEST)
        fields |= {"test_net": config.definition, "test_state": config.state}
    definition = read_solver(definition, fields)
    with located("test_data", DataError):
        configs = [NetConfig(*named) for named in definition.test_nets()]
        given = [feeds.user_data(test_data, config, batch_size, False, single_pass, is_test=True) for config in configs]
        if single_pass and given[0].length is None:
            raise DataError("an iterator has no length. Say with test_iter how many batches a test takes.")
    return read_solver(definition, {"test_iter": given[0].length}) if single_pass else definition, given


def build_tests(
    solver: Solver,
    train_state: TrainState,
    run_state: RunState,
    given: list[UserData],
    sources: Sequence[WeightsSource],
    is_optional: bool,
) -> list[Test]:
    """Builds the test nets and their data sources, so that any error in them is raised before the first step."""
    tests, seed = [], run_state.seed
    for index, config in enumerate(solver.test_configs):
        if not solver.settings.test_iter[index]:
            continue
        try:
            net = solver.build(config, given[index].shapes if given else None)
            if not given:
                net.batches().close()
        except DataError as error:
            if given or not is_optional:
                raise
            log.warning("Test net #%d is left out, as there is no test_data. %s", index, error)
            continue
        if solver.settings.eval_type == "detection" and not detection_outputs(net):
            raise DefinitionError(
                f'{solver.definition.origin}: its eval_type is "detection", but test net #{index} has no output of a '
                "DetectionEvaluate layer. Add one, or remove eval_type."
            )
        if untrained := solver.untrained(net):
            log.warning("The layers %s of test net #%d are not in the training net.", quoted(untrained), index)
            own = initial_weights.load(net.graph, sources, key_of(seed)) if sources else net.init(key_of(seed))
        else:
            own = weights.fill(net.graph, None, {})
        data_source = DataSource(given[index].open if given else feeds.layer_data(net), seed)
        params, state = solver.share(train_state, net, own)
        tests.append(
            Test(index, net, data_source, params, restore_carries(run_state, f"test {index}", net.graph, state))
        )
    return tests


def add_metric(metric: Metric, tests: list[Test]) -> None:
    """Gives a metric to its test. Raises `DefinitionError` if there is no such test or blob, or its name is taken."""
    with located(f'metric "{metric.name}"'):
        if (test := next((test for test in tests if test.index == metric.test_net), None)) is None:
            raise DefinitionError(
                f"the run has no test net #{metric.test_net}. Give test_data, or the solver's test_iter."
            )
        if metric.name in (*test.score_names, *test.net.outputs):
            raise DefinitionError("the test already has a score of that name. Choose another.")
        for name in metric.blobs:
            test.net.graph.edge(name)
    test.metrics.append(metric)
