"""The scripts' console output: escapes control characters, and fails if a write is lost."""

import argparse
import os
import re
import sys
from typing import NoReturn

# C0, DEL and C1; and the surrogates that stand for a name's bytes that are not UTF-8.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\udc80-\udcff]")


def printable(line: str) -> str:
    """With the escapes that `braid` uses."""

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        if match[0] == "\n":
            return "\\n"
        return f"\\x{code & 0xFF:02x}" if code > 0xFF else f"\\u{code:04x}"

    return UNPRINTABLE.sub(escape, line)


def write_output(text: str) -> None:
    """Ends the script with status 1 if the standard output does not take it."""
    try:
        encoding = sys.stdout.encoding if sys.stdout else "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        script = os.path.basename(sys.argv[0])
        sys.exit(f"{script}: cannot write the standard output: {error.strerror}")


class ArgumentParser(argparse.ArgumentParser):
    """argparse's own quotes arguments as they are, and ignores a failure to write the help."""

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))

    def print_help(self, file: object = None) -> None:
        write_output(self.format_help())
