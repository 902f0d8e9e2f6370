"""What the tasks of hf_helper.py share."""

import ctypes
import signal
from collections.abc import Callable, Iterator
from typing import Any

Message = dict[str, Any]
Requests = Iterator[Message]
Reply = Callable[[Message], None]

PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Has the kernel kill this process when the thread that started it ends."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
