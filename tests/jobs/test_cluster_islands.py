"""Two islands on two machines, and the link between them."""

from contextlib import closing

import namespaces
import pytest
from conftest import braidrun

pytestmark = pytest.mark.skipif(not namespaces.are_available(), reason="needs network namespaces")

ISLANDS = {"islands": {"count": 2, "start_step": 0, "sync_every": 20}, "health.timeout_s": 5}


@pytest.fixture
def cluster():
    with closing(namespaces.Cluster(2)) as machines:
        yield machines


@pytest.fixture
def launch(cluster, start):
    def launch_both(settings, name, ranks=2):
        flags = ["--nnodes=2", f"--rdzv-endpoint={cluster.address(0)}"]
        return [
            start([*node.prefix, *braidrun(ranks, *flags, f"--node-rank={i}")], settings, name)
            for i, node in enumerate(cluster.nodes)
        ]

    return launch_both


def test_little_but_the_outer_syncs_crosses_the_link_and_their_records_tell_how_much(
    launch, cluster
):
    settings = {"islands.compression": "uniform8", "model.hidden": 256, "train.steps": 60}
    jobs = [job.finish() for job in launch(ISLANDS | settings, "run")]
    recorded = sum(meeting["bytes"] for meeting in jobs[0].events("meeting"))
    parameters = 1_836_288
    assert f"{parameters:,} parameters" in jobs[0].output()
    assert 3 * 2 * parameters < recorded < 3 * 2.05 * parameters
    assert recorded < sum(node.bytes_sent() for node in cluster.nodes) < 1.2 * recorded


def test_a_link_that_narrows_is_reported_and_one_that_breaks_names_the_island(launch, cluster):
    first, _ = launch(ISLANDS | {"islands.sync_every": 10}, "run", ranks=1)
    first.wait_for(lambda: len(first.events("meeting")) > 3)
    cluster.limit_rate(0, "8mbit", burst="16kb")

    def slow_meetings():
        return [e for e in first.events("slowdown") if "an outer sync takes" in e["evidence"]]

    assert first.wait_for(slow_meetings)[0]["cause"] == "network"
    cluster.cut_off(1)
    (hang,) = first.finish(1).events("hang")
    assert (hang["ranks"], hang["islands"]) == ([1], [1])
    assert "nothing is heard from island 1" in hang["message"]
