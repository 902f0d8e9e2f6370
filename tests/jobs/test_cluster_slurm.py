"""A Slurm of one node. It trusts all who can reach it, so it has a network namespace to itself."""

import os
import shutil
import subprocess
import time

import namespaces
import pytest
from conftest import BIN, ROOT

stored = pytest.importorskip("stored")
pytestmark = pytest.mark.skipif(
    not (os.geteuid() == 0 and shutil.which("slurmd") and namespaces.are_available()),
    reason="needs Slurm's daemons, and root",
)

CONFIG = """
ClusterName=test
SlurmctldHost=node0({address})
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
NodeName=node0 NodeAddr={address} CPUs=4
PartitionName=all Nodes=node0 Default=YES
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Slurm:
    def __init__(self, node, config):
        self.prefix = [*node.prefix, "env", f"SLURM_CONF={config}"]

    def run(self, *words):
        done = subprocess.run([*self.prefix, *words], capture_output=True, text=True, check=False)
        return done.stdout


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, address="192.0.2.1"))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would need systemd
    cluster = namespaces.Cluster(1)
    system = Slurm(cluster.nodes[0], folder / "slurm.conf")
    daemons = [subprocess.Popen([*system.prefix, name, "-D"]) for name in ("slurmctld", "slurmd")]
    try:
        wait_until(lambda: system.run("sinfo", "--noheader", "--format=%T") == "idle\n")
        yield system
    finally:
        system.run("scancel", "--user=root")
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()
        cluster.close()


SETTINGS = {"train.steps": 30, "parallel.pipeline": 2, "health.straggler.enabled": False}


def assert_equals_braidruns(job, start):
    ours = start(4, SETTINGS).finish()
    stored.assert_identical(stored.folder_of(job.folder, 30), stored.folder_of(ours.folder, 30))


def test_srun_starts_braid(slurm, start):
    assert_equals_braidruns(start([*slurm.prefix, "srun", "--ntasks=4"], SETTINGS).finish(), start)


def test_the_example_script_saves_on_a_signal_and_is_requeued(slurm, start, tmp_path):
    script = ROOT / "examples/slurm.sbatch"
    # The script takes the config and overrides, and so not the two words before them.
    submit = f'shift 2; sbatch --wait --output={tmp_path}/slurm.log {script} "$@"'
    job = start(
        [*slurm.prefix, "sh", "-c", submit, "sh"],
        SETTINGS | {"health.drill": {"fault": "slow", "rank": 0, "ms": 200}},
        environment={"PATH": f"{BIN}:{os.environ['PATH']}", "RANKS_PER_NODE": "4"},
    ).wait_for_training()
    number = slurm.run("squeue", "--noheader", "--format=%i").strip()
    slurm.run("scancel", "--signal=USR1", number)
    wait_until(lambda: slurm.run("squeue", "--noheader", "--format=%T") == "PENDING\n")
    # Not in two minutes, nor in the second in which the job's credential was revoked.
    slurm.run("scontrol", "update", f"JobId={number}", "StartTime=now+4")
    job.wait_for(lambda: len(job.events("end")) == 2)
    assert [end["reason"] for end in job.events("end")] == ["signal", "finished"]
    assert [record["step"] for record in job.events("step")] == list(range(1, 31))
    assert_equals_braidruns(job, start)
