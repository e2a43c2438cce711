"""A container's limits hold, under either version of control groups."""

import pytest

from jcaffe import resources

V1 = "5:memory:/job/step\n4:cpu,cpuacct:/job/step\n1:name=systemd:/other\n"
CASES = {
    "v2": ("0::/\n", {"cpu.max": "250000 100000", "memory.max": "5000"}),
    "v2, set on a parent": (
        "0::/job/step\n",
        {"job/cpu.max": "300000 100000", "job/memory.max": "5000", "job/step/cpu.max": "max 100000"},
    ),
    "v1": (
        V1,
        {
            "cpu/job/step/cpu.cfs_quota_us": "150000",
            "cpu/job/step/cpu.cfs_period_us": "50000",
            "memory/job/step/memory.limit_in_bytes": "5000",
        },
    ),
    "v1, in a container that sees only its own group": (
        V1,
        {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "5000"},
    ),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)

    def make(groups, files):
        for name, text in [("proc/self/cgroup", groups), *((f"sys/fs/cgroup/{k}", v) for k, v in files.items())]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return make


@pytest.mark.parametrize(("groups", "files"), CASES.values(), ids=CASES)
def test_a_quota_and_a_memory_limit_are_found(machine, groups, files):
    root = machine(groups, files)

    assert (resources.usable_cores(root), resources.memory(root)) == (3, 5000)


def test_a_group_without_limits_has_the_whole_machine(machine, tmp_path):
    unlimited = {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000", "memory.max": "max"}
    root = machine(V1 + "0::/\n", unlimited)

    assert (resources.usable_cores(root), resources.memory(root)) == (64, resources.memory(tmp_path / "nowhere"))
