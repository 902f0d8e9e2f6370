"""Starts Braid's programs, which are not Python, with this environment's torch and tokenizers."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

#: The installed tree, for CMAKE_PREFIX_PATH. Its share/braid has the configs and the manual.
PREFIX = Path(__file__).parent


def _start(name: str) -> NoReturn:
    torch = find_spec("torch")
    if torch and torch.origin:
        os.environ.setdefault("LIBTORCH_ROOT", str(Path(torch.origin).parent))
    os.environ.setdefault("BRAID_PYTHON", sys.executable)
    os.execv("/bin/sh", ["sh", str(PREFIX / "bin" / name), *sys.argv[1:]])


def braid() -> NoReturn:
    _start("braid")


def braidrun() -> NoReturn:
    _start("braidrun")


def prepare_data() -> NoReturn:
    script = PREFIX / "share/braid/scripts/prepare_data.py"
    os.execv(sys.executable, [sys.executable, str(script), *sys.argv[1:]])
