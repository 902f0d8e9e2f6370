"""What people bring from other tools: their launchers, their flags and their configs."""

import os
import shutil
import subprocess

import pytest
from conftest import BIN, braid

stored = pytest.importorskip("stored")

# MPICH's or Intel MPI's mpiexec.
HYDRA = os.environ.get("BRAID_TEST_HYDRA") or shutil.which("mpiexec.hydra")
SETTINGS = {"train.steps": 2, "parallel.tensor": 2}

HYDRAS = "PMI_SIZE=2 PMI_RANK=$r MPI_LOCALNRANKS=2 MPI_LOCALRANKID=$r"
CRAY_PMIX = "PALS_APID=$$ PALS_RANKID=$r PALS_LOCAL_SIZE=2 PALS_LOCAL_RANKID=$r"
CRAY_PMI = "PALS_APID=$$ PMI_SIZE=2 PMI_RANK=$r PMI_LOCAL_SIZE=2 PMI_LOCAL_RANK=$r"
SLURM_PMI2 = (
    "PMI_SIZE=2 PMI_RANK=$r SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=$r SLURM_LOCALID=$r "
    "SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=2 SLURM_JOB_ID=$$ SLURM_STEP_ID=0"
)


def two_ranks_with(variables):
    rank = f'env {variables} "$@"'
    return ["sh", "-c", f"r=1; {rank} & r=0; {rank} && wait $!", "sh"]


def assert_is_one_job_of_two(job):
    assert job.finish().output().count("layout  2 ranks") == 1
    assert len(stored.read_tensors(stored.folder_of(job.folder, 2))) > 0


@pytest.mark.parametrize("variables", [HYDRAS, CRAY_PMI, f"{CRAY_PMIX} WORLD_SIZE=2", SLURM_PMI2])
def test_ranks_join_by_their_launchers_variables(start, variables):
    assert_is_one_job_of_two(start(two_ranks_with(variables), SETTINGS))


@pytest.mark.skipif(not HYDRA, reason="needs MPICH or Intel MPI")
def test_hydra_starts_two_jobs_at_once(start):
    for job in [start([HYDRA, "-n", "2"], SETTINGS) for _ in range(2)]:
        assert_is_one_job_of_two(job)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (CRAY_PMIX, "add --env WORLD_SIZE="),
        ("PMI_SIZE=2 PMI_RANK=$r", "PMI_SIZE is 2"),
        ("PMI_ID=$r MPI_LOCALNRANKS=2 MPI_LOCALRANKID=$r", "MPI_LOCALNRANKS is 2"),
        (HYDRAS.replace("PMI_SIZE=2", "PMI_SIZE=4"), "add -genv MASTER_ADDR"),
    ],
)
def test_ranks_that_cannot_join_do_not_train_alone(start, variables, words):
    job = start(["env", *variables.replace("$r", "0").split()], {"train.steps": 1}).finish(2)
    assert words in job.output() and not job.folder.exists()


def test_rdzv_conf_takes_what_torchrun_takes():
    def launch(conf):
        command = [BIN / "braidrun", "--rdzv-backend=c10d", f"--rdzv-conf={conf}", "true"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    values = ["1", "true", "T", "yes", "Y", "0", "False", "f", "NO", "n"]
    conf = ",".join(f" is_host = {value}" for value in values)
    assert launch(f"{conf},store_type=TCP,rank=0,timeout=999999999").returncode == 0
    assert "is_host is 'on', but must be" in launch("is_host=on").stderr


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("run.yaml", "- a\n", "YAML"),
        ("run.json", "# mine\n\ntrain:\n  steps: 5\n", "YAML"),
        ("run", "---\n", "YAML"),
        ("run.toml", '"train".steps = 5\n', "TOML"),
        ("run.conf", "[train]\nsteps = 5\n", "TOML or INI"),
        ("run.py", "import torch\n", "Python"),
    ],
)
def test_a_config_in_another_format_is_told_that_configs_are_json(tmp_path, name, text, kind):
    (tmp_path / name).write_text(text)
    said = braid("train", tmp_path / name, status=2).stderr
    assert f"{name}: this looks like {kind}, but configs are JSON" in said


def test_json_with_a_mistake_is_told_where_whatever_its_name(tmp_path):
    (tmp_path / "run.yaml").write_text('{"train":\n {steps: 5}}')
    assert "line 2" in braid("train", tmp_path / "run.yaml", status=2).stderr
