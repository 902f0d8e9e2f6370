"""braid bench and braid doctor."""

import json
import os
import signal
import subprocess
import time
from contextlib import closing

import namespaces
import pytest
from conftest import BIN, braid, braidrun, memory_limit, processes_with

CPU = "train.device=cpu"
QUICK = (CPU, "--seconds=0.2")


def sheet(*words, ranks=1):
    return json.loads(braid(*words, "--json", ranks=ranks).stdout)


def test_bench_accounts_for_the_whole_step():
    found = sheet("bench", "configs/tiny.json", *QUICK)
    step, shares = found["step"], {row["category"]: row for row in found["categories"]}
    assert step["tokens_per_s"] * step["step_ms"] / 1000 == pytest.approx(32 * 64)
    assert sum(row["percent_of_step"] for row in shares.values()) == pytest.approx(100)
    # Two blocks of 64 x (4 x 64 + 3 x 256) weights and a head, in three GEMMs each.
    flops = 6 * 32 * 64 * (2 * 64 * (4 * 64 + 3 * 256) + 64 * 256)
    least_ms = flops / found["device"]["product_tflop_per_s"] / 1e9
    assert shares["products"]["roofline_ms"] >= least_ms * (1 - 1e-9)
    for row in found["kernels"]:
        assert (row["percent_of_copy"] or row["percent_of_product"]) > 0


def test_bench_blames_the_micro_batch_if_its_step_does_not_fit():
    huge = ("train.global_batch=32768", "train.micro_batch=32768")
    wide = ("model.ffn=65536", "model.hidden=16")
    limited = memory_limit()
    done = braid("bench", "configs/tiny.json", *huge, *wide, *QUICK, status=1, under=limited)
    assert "train.micro_batch below 32768" in done.stderr


def test_bench_times_each_group_of_the_layout_as_nccl_tests_would():
    settings = ("parallel.tensor=2", "data.isolate_documents=true")
    found = sheet("bench", "configs/tiny.json", *settings, *QUICK, ranks=4)
    assert "waits" in [row["category"] for row in found["categories"]]
    assert sum(row["percent_of_step"] for row in found["categories"]) == pytest.approx(100)
    # Two micro-batches, with 4 in each of 2 blocks and 3 at the ends; then ZeRO-1 and the update.
    assert found["counts"]["collectives"] == 2 * 11 + 3 and "launches" not in found["counts"]
    assert {row["group"] for row in found["collectives"]} == {"tensor", "data"}
    rows = sheet("bench", "--only=collectives", *QUICK, ranks=3)["collectives"]
    factors = {"all-reduce": 4 / 3, "all-gather": 2 / 3, "reduce-scatter": 2 / 3}
    factors |= {"all-to-all": 2 / 3, "broadcast": 1, "reduce": 1, "send-receive": 1}
    assert {row["collective"] for row in rows} == set(factors)
    for row in rows:
        rate = row["bytes"] / row["us"] / 1000
        assert row["bus_gb_per_s"] == pytest.approx(rate * factors[row["collective"]])


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["bench", "--only=all"], "must be step, kernels or collectives"),
        (["bench", "--only=step"], "needs a config"),
        (["bench", "--only=collectives"], "needs several ranks"),
        (["bench", "--only=kernels", "--only=step"], "given twice"),
        (["bench", "--seconds=soon"], "--seconds"),
        (["bench", "missing.json"], "missing.json"),
        (["bench", "model.layers=2"], "model.layers"),
        (["doctor", "configs/tiny.json"], "configs/tiny.json"),
    ],
)
def test_a_mistake_gets_one_message(words, complaint):
    done = braid(*words, status=2)
    assert complaint in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_doctor_finds_a_sound_machine_healthy():
    found = sheet("doctor", CPU)
    assert found["versions"]["libtorch"].startswith("2.")
    assert {row["precision"] for row in found["kernels"]} == {"fp32", "bf16"}
    assert all(row["error"] <= row["allowed"] for row in found["kernels"])
    assert found["verdict"] == {"healthy": True}
    assert "healthy" in braid("doctor", CPU).stdout


def test_doctor_names_a_rank_that_runs_a_tenth_of_the_time(tmp_path):
    mark = f"TEST_JOB={tmp_path}"
    command = ["env", mark, *braidrun(3), BIN / "braid", "doctor", CPU, "--json"]
    with (
        (tmp_path / "sheet").open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as job,
    ):
        while not (slowed := processes_with(mark, "RANK=1")):
            assert job.poll() is None
        hold_back(slowed[0])
        errors = job.communicate(timeout=120)[1]
    assert job.returncode == 1
    faults = json.loads((tmp_path / "sheet").read_text())["faults"]
    assert any(f["ranks"] == [1] and "multiplies at" in f["fault"] for f in faults), faults
    assert "of the others' speed" in errors


@pytest.mark.skipif(not namespaces.are_available(), reason="needs network namespaces")
def test_doctor_names_a_narrow_link_between_hosts():
    with closing(namespaces.Cluster(3)) as cluster:
        cluster.limit_rate(2, "300mbit")
        flags = ["--nnodes=3", f"--rdzv-endpoint={cluster.address(0)}"]
        doctor = [BIN / "braid", "doctor", CPU, "--json"]
        nodes = [
            subprocess.Popen(
                [*node.prefix, *braidrun(1, *flags, f"--node-rank={rank}"), *doctor],
                stdout=subprocess.PIPE,
            )
            for rank, node in enumerate(cluster.nodes)
        ]
        outputs = [node.communicate(timeout=120)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [1, 1, 1]
    links = [fault for fault in json.loads(outputs[0])["faults"] if "link" in fault["fault"]]
    assert [link["ranks"] for link in links] == [[1, 2]]
    assert "rank 1 on node1 to rank 2 on node2" in links[0]["fault"]


def hold_back(pid):
    """Until it ends."""
    handle = os.pidfd_open(pid)
    try:
        while True:
            signal.pidfd_send_signal(handle, signal.SIGSTOP)
            time.sleep(0.009)
            signal.pidfd_send_signal(handle, signal.SIGCONT)
            time.sleep(0.001)
    except ProcessLookupError:
        os.close(handle)
