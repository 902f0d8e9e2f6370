"""Says how to install the packages that are missing. It needs none of them itself."""

import importlib.util
import re
import shlex
import sys
from pathlib import Path

REQUIREMENTS = Path(__file__).resolve().parents[1] / "requirements.txt"


def install_command(*words: str) -> str:
    """For the Python that is running, which need not be the one on the path."""
    return shlex.join([sys.executable, "-m", "pip", "install", *words])


def missing_packages() -> list[str]:
    names = re.findall(r"^\w+", REQUIREMENTS.read_text(), re.MULTILINE)
    return [name for name in names if not importlib.util.find_spec(name)]


def how_to_install(missing: list[str]) -> str:
    return f"this needs {', '.join(missing)}: {install_command('-r', str(REQUIREMENTS))}"
