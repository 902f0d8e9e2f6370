"""CMake's check of the CUDA Toolkit against LibTorch."""

import subprocess

from conftest import BIN, ROOT
from simulated import needs_simulator

pytestmark = needs_simulator


def test_a_libtorch_of_another_cuda_is_refused(tmp_path):
    cache = (BIN.parent / "CMakeCache.txt").read_text().splitlines()
    known = {line.partition(":")[0]: line.partition("=")[2] for line in cache}
    torch = tmp_path / "torch"
    (torch / "lib").mkdir(parents=True)
    for folder in ("include", "share"):
        (torch / folder).symlink_to(f"{known['LIBTORCH_ROOT']}/{folder}")
    for library in ("torch_cpu", "c10", "torch_cuda", "c10_cuda"):
        (torch / f"lib/lib{library}.so").write_bytes(b"\0libcudart.so.11\0")
    options = [f"-DLIBTORCH_ROOT={torch}", f"-DCMAKE_CUDA_COMPILER={known['CMAKE_CUDA_COMPILER']}"]
    command = [known["CMAKE_COMMAND"], "-S", ROOT, "-B", tmp_path / "build", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "is built on CUDA 11, but" in " ".join(done.stderr.split())
