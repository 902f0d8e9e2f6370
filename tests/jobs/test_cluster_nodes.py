"""Several launchers, each on a machine of its own, train one job."""

import os
import signal

import namespaces
import pytest
from conftest import braidrun

stored = pytest.importorskip("stored")
pytestmark = pytest.mark.skipif(not namespaces.are_available(), reason="needs network namespaces")

STEPS = 40
SETTINGS = {
    "train.steps": STEPS,
    "model.dropout": 0.1,
    "optimizer.eps": 1e-3,
    "checkpoint.every": 4,
    "health.timeout_s": 5,
    "health.straggler.enabled": False,
}

# So that the job is still running when a test has injected its fault.
PACED = SETTINGS | {"health.drill": {"fault": "slow", "rank": 0, "ms": 150}}


@pytest.fixture
def cluster():
    machines = namespaces.Cluster(3)
    yield machines
    machines.close()


@pytest.fixture
def launch(cluster, start):
    def launch_node(node, nodes, settings=PACED, ranks=2):
        meeting = ["--rdzv-backend=c10d"] if ":" in nodes else [f"--node-rank={node}"]
        launcher = braidrun(
            ranks,
            *meeting,
            f"--nnodes={nodes}",
            f"--rdzv-endpoint={cluster.address(0)}",
            "--rdzv-conf=keep_alive_interval=1,last_call_timeout=2,join_timeout=8",
            "--max-restarts=3",
        )
        return start([*cluster.nodes[node].prefix, *launcher], settings, "run")

    return launch_node


@pytest.fixture
def assert_agrees_with_one_process(start):
    def check(job):
        alone = start(1, SETTINGS).finish()
        weights = (stored.read_tensors(stored.folder_of(run.folder, STEPS)) for run in (job, alone))
        stored.assert_agree(*({k: v for k, v in w.items() if "moment" not in k} for w in weights))

    return check


def resizes(job):
    changes = [record["changes"].get("ranks") for record in job.events("resume")]
    return [change and (change["from"], change["to"]) for change in changes]


def wait_for_checkpoint(job):
    job.wait_for(lambda: job.events("checkpoint"))


def test_a_crash_and_a_hang_on_one_node_restart_both(launch, start):
    drills = [{"fault": "crash", "rank": 3, "step": 7}, {"fault": "hang", "rank": 2, "step": 19}]
    layout = SETTINGS | {"parallel.pipeline": 2}
    nodes = [launch(node, "2", layout | {"health.drill": drills}) for node in (1, 0)]
    for node in nodes:
        output = node.finish().output()
        assert output.count("on node1) was killed by signal 9") == 1
        assert output.count("on node1) never entered") == 1
    job, calm = nodes[0], start(4, layout).finish()
    blamed = [(f["ranks"], f["hosts"]) for f in job.events("crash") + job.events("hang")]
    assert blamed == [([3], ["node1"]), ([2], ["node1"])]
    stored.assert_identical(*(stored.folder_of(run.folder, STEPS) for run in (job, calm)))


def test_a_job_shrinks_when_a_node_is_lost(launch, assert_agrees_with_one_process):
    first, second = launch(0, "1:2"), launch(1, "1:2")
    wait_for_checkpoint(first)
    second.process.kill()
    (crash,) = first.finish().events("crash")
    assert (crash["ranks"], crash["hosts"]) == ([2, 3], ["node1"])
    assert resizes(first) == [(4, 2)]
    assert not second.processes()
    assert_agrees_with_one_process(first)


def test_a_job_grows_and_loses_no_step_when_a_node_comes(launch, assert_agrees_with_one_process):
    first = launch(0, "1:2")
    wait_for_checkpoint(first)
    launch(1, "1:2").finish()
    assert resizes(first.finish()) == [(2, 4)]
    assert [record["step"] for record in first.events("step")] == list(range(1, STEPS + 1))
    assert_agrees_with_one_process(first)


def test_an_automatic_layout_is_chosen_again_for_nodes_of_unequal_size(
    launch, assert_agrees_with_one_process
):
    automatic = PACED | {"parallel": "auto"}
    first = launch(0, "1:2", automatic)
    wait_for_checkpoint(first)
    launch(1, "1:2", automatic, ranks=1).finish()
    assert resizes(first.finish()) == [(2, 3)]  # which data ranks alone could not have taken
    assert first.output().count("parallel is auto") == 2
    assert_agrees_with_one_process(first)


def test_a_preempted_node_leaves_with_all_saved_and_a_spare_takes_over(launch, cluster):
    first, second = launch(0, "2:2"), launch(1, "2:2")
    wait_for_checkpoint(first)
    spare = launch(2, "2:2")
    spare.wait_for(cluster.nodes[2].has_a_connection)
    first.wait_for(lambda: len(first.events("checkpoint")) > 2)
    second.process.terminate()
    assert "stopped by SIGTERM" in second.finish(75).output().splitlines()[-1]
    spare.finish()
    assert "going on without node1, which got SIGTERM" in first.output()
    assert [record["step"] for record in first.finish().events("step")] == list(range(1, STEPS + 1))


def test_the_side_of_a_cut_link_that_has_the_host_goes_on(
    launch, cluster, assert_agrees_with_one_process
):
    first, second = launch(0, "1:2"), launch(1, "1:2")
    wait_for_checkpoint(first)
    cluster.cut_off(1)
    assert "where the job meets, is frozen or cut off" in second.finish(1).output()
    assert "node 1 (node1), with ranks 2 and 3, is gone, frozen or" in first.finish().output()
    assert [fault["ranks"] for fault in first.events("crash") + first.events("hang")] == [[2, 3]]
    assert_agrees_with_one_process(first)


def test_a_job_that_needs_all_nodes_waits_for_a_lost_one_and_then_says_which(launch):
    first, second = launch(0, "2"), launch(1, "2")
    wait_for_checkpoint(first)
    second.process.kill()
    replacement = launch(1, "2")
    first.wait_for(lambda: first.events("resume"))
    os.kill(replacement.process.pid, signal.SIGSTOP)
    assert "there are only 1 of 2 nodes (missing: node rank 1)" in first.finish(1).output()
    os.kill(replacement.process.pid, signal.SIGCONT)
    assert not replacement.finish(1).processes()


def test_losing_the_host_ends_the_job_clearly_and_it_can_be_started_again(launch):
    first, second = launch(0, "2", ranks=1), launch(1, "2", ranks=1)
    wait_for_checkpoint(first)
    first.process.kill()
    assert "where the job meets, is gone" in second.finish(1).output().splitlines()[-1]
    assert [crash["ranks"] for crash in second.events("crash")] == [[0]]
    for node in [launch(node, "2", SETTINGS, ranks=1) for node in (0, 1)]:
        assert node.finish().events("resume")
