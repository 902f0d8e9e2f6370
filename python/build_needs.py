"""Tells scikit-build-core what a wheel needs, and, as a script, tells CMake where torch is.

A wheel is built against the torch of the environment that pip runs in, and requires that release.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHOW_TORCH = """from importlib.metadata import distribution
torch = distribution("torch")
print(torch.version.partition("+")[0], torch.locate_file("torch"))"""


def setting(file: str, pattern: str) -> str:
    return str(re.findall(pattern, (ROOT / file).read_text())[0])


def find_torch() -> tuple[str, str] | None:
    """Its release and its folder. -E undoes pip's isolation; without it, the build's own is seen."""
    for flags in (["-E"], []):
        command = [sys.executable, *flags, "-c", SHOW_TORCH]
        found = subprocess.run(command, capture_output=True, text=True, check=False)
        if found.returncode == 0:
            release, _, folder = found.stdout.strip().partition(" ")
            return release, folder
    return None


def torch_requirement() -> str:
    torch = find_torch()
    return "torch==" + (torch[0] if torch else setting("scripts/tools.sh", r"torch_version=(\S+)"))


def get_requires_for_dynamic_metadata(_settings: object) -> list[str]:
    needs = [] if find_torch() else [torch_requirement()]
    if shutil.which("nvcc") or Path("/usr/local/cuda").exists():
        needs.append(setting("scripts/tools.sh", r"nvidia-cudnn-frontend==\S+"))
    return needs


def dynamic_metadata(_settings: object, _project: object) -> dict[str, object]:
    lines = (ROOT / "scripts/requirements.txt").read_text().splitlines()
    return {
        "version": setting("CMakeLists.txt", r"project\(Braid VERSION (\S+)"),
        "dependencies": [torch_requirement(), *(line for line in lines if line[0] != "#")],
    }


def dynamic_wheel(_settings: object) -> dict[str, bool]:
    return {"dependencies": True}


if __name__ == "__main__":
    print((find_torch() or ("", ""))[1])
