"""Runs Hugging Face's libraries for `braid`, which has no Python. Usage: TASK PURPOSE.

Requests come as lines of JSON on the standard input, and replies leave on the standard output. The
last reply has "bad_input" or "failure" if the task raises.
"""

import importlib
import json
import os
import sys

from preparing.errors import BadInput
from preparing.packages import REQUIREMENTS, install_command
from preparing.protocol import Message

# Each has `run(requests, reply)`.
TASKS = {"codec": "preparing.codec", "hub": "preparing.hub", "prepare": "preparing.cache_task"}


def missing_package(purpose: str, name: str | None) -> str:
    command = install_command("-r", str(REQUIREMENTS))
    return (
        f"{purpose} needs the Python package {name}. Run `{command}`, or set BRAID_PYTHON to a "
        "Python that has it"
    )


def main(task: str, purpose: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints is no reply

    def reply(message: Message) -> None:
        # A file's name may hold surrogates, which no JSON parser need take.
        replies.write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")
        replies.flush()

    try:
        importlib.import_module(TASKS[task]).run(map(json.loads, sys.stdin.buffer), reply)
    except (BrokenPipeError, ConnectionResetError):
        os._exit(1)  # braid has gone
    except BadInput as error:
        reply({"bad_input": str(error)})
    except ModuleNotFoundError as error:
        reply({"bad_input": missing_package(purpose, error.name)})
    except Exception as error:  # noqa: BLE001  # braid reports it, with its rank
        reply({"failure": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    main(*sys.argv[1:])
