"""Rehearses scripts/check_gpu on a simulated GPU, from what scripts/pack_gpu_check packs."""

import os
import re
import subprocess

import pytest
from conftest import BIN, ROOT
from launched_job import processes_with
from simulated import needs_simulator, simulate

pytestmark = needs_simulator


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """check(the simulator's flags, the script's arguments) returns the report."""
    folder = tmp_path_factory.mktemp("my pack")
    subprocess.run([ROOT / "scripts/pack_gpu_check", folder / "pack.tar.gz"], check=True)
    subprocess.run(["tar", "xf", "pack.tar.gz"], cwd=folder, check=True)
    script = folder / "braid-gpu-check/scripts/check_gpu"
    libraries = subprocess.check_output(["ldd", BIN / "braid"], text=True)
    torch = re.search(r"=> (.*)/lib/libtorch_cuda.so", libraries)[1]

    def run(flags, *words, status=0):
        report = folder / "report.md"
        variables = {"LIBTORCH_ROOT": torch, "CHECK_UNDER_TEST": str(os.getpid())}
        simulate(*flags, script, *words, f"--report={report}", status=status, **variables)
        return report.read_text()

    return run


def verdicts(report):
    return dict(re.findall(r"^\| ([a-z]+) \| (.*) \| \d+ \|$", report, re.MULTILINE))


def test_a_healthy_card_passes_and_the_report_has_card_versions_and_figures(check):
    report = check(["--values-mib", "16"], "doctor", "training", "--steps=12", "--patience=5")
    assert verdicts(report) == {"doctor": "passed", "training": "passed"}
    assert "card: Simulated NVIDIA H100" in report and re.search(r"cudnn 9\.\d+", report)
    assert re.search(r"(\d+) of \1 kernels agree", report) and "of 12 steps" in report


def test_the_speed_table_has_a_row_for_each_workload(check):
    report = check(["--no-values", "--card", "a100"], "speed", "--patience=5")
    assert len(re.findall(r"\| bf16 \| \d+ \| [\d.]+ \| [\d.]+ \| [\d.]+ \|", report)) == 4
    assert report.count("| fp8 | this card has no FP8") == 3


def test_a_part_that_hangs_or_fails_does_not_stop_the_rest(check):
    flags = ["--break", "slow-compile", "--break", "gemm"]
    found = verdicts(check(flags, "doctor", "ranks", "--patience=0.02", status=1))
    assert list(found) == ["doctor", "ranks"]
    assert all(verdict.startswith("FAILED: stopped after") for verdict in found.values())

    report = check(["env", "CUDA_VISIBLE_DEVICES="], status=1)
    assert list(verdicts(report)) == ["doctor", "kernels", "training", "ranks", "speed"]
    assert "passed" not in verdicts(report).values() and "no GPU is visible" in report
    assert not processes_with(f"CHECK_UNDER_TEST={os.getpid()}")
