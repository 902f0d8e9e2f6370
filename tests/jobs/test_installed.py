"""An installed Braid, after its prefix has been moved: its programs, and its library."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import BIN, ROOT

CACHE = dict(
    re.findall(r"^(\w+):\w+=(.*)$", (BIN.parent / "CMakeCache.txt").read_text(), re.MULTILINE)
)


def run(*words, status=0, cwd=None, **variables):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", **variables}
    done = subprocess.run(
        words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=500, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    first = tmp_path_factory.mktemp("installed") / "first"
    run(CACHE["CMAKE_COMMAND"], "--install", BIN.parent, "--prefix", first)
    return first.rename(first.with_name("moved é"))


def configure_example(prefix, folder, *options, status=0):
    source = prefix / "share/braid/examples/own_model"
    words = ["-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *options]
    words += ["-G", CACHE["CMAKE_GENERATOR"], f"-DCMAKE_MAKE_PROGRAM={CACHE['CMAKE_MAKE_PROGRAM']}"]
    return run(CACHE["CMAKE_COMMAND"], *words, status=status)


@pytest.fixture(scope="module")
def own_model(prefix):
    folder = prefix.parent / "example"
    configure_example(prefix, folder)
    run(CACHE["CMAKE_COMMAND"], "--build", folder)

    def train(ranks, *arguments, status=0):
        launcher = [prefix / "bin/braidrun", f"--nproc-per-node={ranks}"]
        return run(*launcher, folder / "own_model", *map(str, arguments), status=status)

    return train


@pytest.fixture
def other_torch(tmp_path):
    """Has only what tells its release."""
    folder = tmp_path / "torch"
    for name in ("lib/libtorch_cpu.so", "lib/libtorch_cuda.so", "include/torch/csrc/api/include/x"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "share/cmake/Torch").mkdir(parents=True)
    version = folder / "share/cmake/Torch/TorchConfigVersion.cmake"
    version.write_text('set(PACKAGE_VERSION "2.4.1")\n')
    return folder


def losses_in(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+) loss (\S+)", output)}


def test_the_programs_train_resume_and_export(prefix, tmp_path):
    def here(*words, status=0):
        path = f"{prefix / 'bin'}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        return run(*words, status=status, cwd=tmp_path, PATH=path)

    tiny = prefix / "share/braid/configs/tiny.json"
    assert str(tiny) in here("braid", "train", "configs/tiny.json", status=2)
    assert str(prefix / "share/braid") in here("braid", "--help")
    train = [
        "braid",
        "train",
        tiny,
        f"data.train={ROOT}/tests/fixtures/prose.txt",
        "monitor.port=0",
    ]
    here("braidrun", "--nproc-per-node=2", *train, "train.steps=2", "parallel.tensor=2")
    assert "step-00000002" in here(*train, "train.steps=3")
    assert "step-00000003" in here("braid", "export", "runs/tiny", "model")
    assert "--tokenizer" in here("prepare_data.py", "--help")


def test_nothing_that_cmake_reads_names_the_sources_or_the_first_prefix(prefix):
    for file in [*prefix.glob("lib/cmake/Braid/*"), *prefix.glob("bin/braid*")]:
        text = file.read_text().replace(CACHE["LIBTORCH_ROOT"], "")
        assert str(ROOT) not in text and str(prefix.with_name("first")) not in text, file


def test_the_installed_headers_are_those_that_the_library_needs(prefix):
    folder = prefix / "include/Braid"
    words = [CACHE["CMAKE_CXX_COMPILER"], "-std=c++20", "-MM", "-MG", "-I.", "braid/braid.h"]
    needed = {name for name in run(*words, cwd=folder).split() if (ROOT / name).is_file()}
    assert {str(file.relative_to(folder)) for file in folder.rglob("*.*")} == needed
    listed = re.findall(r"`(\w+/[\w/]+\.h)`", (ROOT / "docs/library.md").read_text())
    assert len(listed) > 20 and needed >= set(listed)


def test_another_libtorch_is_refused_by_name(prefix, other_torch, tmp_path):
    for program in ("braid", "braidrun"):
        words = [prefix / "bin" / program, "--version"]
        said = run(*words, status=2, LIBTORCH_ROOT=str(other_torch))
        assert "built against LibTorch 2." in said and "has 2.4.1" in said
        assert "0.1.0" in run(*words, LD_LIBRARY_PATH=str(other_torch / "lib"))
    said = configure_example(prefix, tmp_path / "b", f"-DLIBTORCH_ROOT={other_torch}", status=1)
    assert "has 2.4.1" in " ".join(said.split())


def test_a_model_of_ones_own_learns_alike_in_any_layout_and_across_restarts(own_model, tmp_path):
    alone = losses_in(own_model(1, tmp_path / "alone", 60, 1))
    assert alone[60] < alone[10] / 2
    first = own_model(4, tmp_path / "split", 30, 2)
    assert "MnRtt/Rnk" in first
    second = own_model(3, tmp_path / "split", 60, 3)
    assert list(losses_in(second)) == [40, 50, 60]
    assert losses_in(first + second) == pytest.approx(alone, rel=1e-4)


def test_a_damaged_checkpoint_is_skipped(own_model, prefix, tmp_path):
    whole = losses_in(own_model(2, tmp_path, 40, 1))
    shard = tmp_path / "checkpoints/step-00000040/shard-00001.safetensors"
    shard.write_bytes(shard.read_bytes()[:-4] + b"\xff" * 4)
    again = own_model(2, tmp_path, 40, 1)
    assert "passing over" in again and losses_in(again) == {30: whole[30], 40: whole[40]}
    said = run(prefix / "bin/braid", "export", tmp_path, tmp_path / "model", status=2)
    assert "through Braid's library" in said


def test_mistakes_get_one_message_and_change_nothing(own_model, tmp_path):
    assert own_model(3, tmp_path, 10, 2, status=2).count("cannot run on 3 ranks") == 1
    assert own_model(3, tmp_path, 10, 1, status=2).count("among 3 replicas") == 1
    theirs = tmp_path / "checkpoints/step-00000003"
    shutil.copytree(ROOT / "tests/fixtures/checkpoint-v1/step-00000003", theirs)
    assert "other layers" in own_model(2, tmp_path, 10, 1, status=2)
    assert list(theirs.parent.iterdir()) == [theirs]
