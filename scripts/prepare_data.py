#!/usr/bin/env python3
"""Tokenizes text, JSON, JSON Lines, Parquet or Arrow, compressed too, into PREFIX.bin and .idx.

A text file is one document. A record has "text", or is a conversation as OpenAI, ShareGPT or Alpaca
spell one, or has "prompt" and "completion". Of all but texts, only the answers are trained on.
With --pairs, each record is a preference pair for DPO: "prompt", "chosen" and "rejected".
docs/preparing-data.md has the details.

Examples:
  prepare_data.py web/*.jsonl.gz --tokenizer openai-community/gpt2 --output data/web
  prepare_data.py chats.jsonl --tokenizer models/smol --max-length 2048 --output data/chats
"""

import argparse
import os
import signal
import sys
from pathlib import Path

from preparing.errors import BadInput
from preparing.packages import how_to_install, missing_packages
from preparing.settings import Settings
from preparing.terminal import ArgumentParser, printable, write_output

SCRIPTS = Path(__file__).resolve().parent
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="files or globs, read in this order")
    add("--tokenizer", required=True, metavar="NAME", help="a Hugging Face folder or model name")
    add("--output", required=True, metavar="PREFIX", help="a pair of that name is replaced")
    add("--max-length", type=positive, metavar="N", help="drop records of more tokens than this")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--pairs", action="store_true", help="the records are preference pairs")
    kind("--text-field", metavar="KEY", help='take this field as the text, in place of "text"')
    add("--chat-template", metavar="FILE", help="or chatml, or plain; in place of the tokenizer's")
    add("--special-tokens", nargs="+", default=[], metavar="TOKEN", help="add these tokens")
    add("--end-of-text", metavar="TOKEN", help="in place of the tokenizer's eos_token")
    add("--skip-bad-records", action="store_true", help="count them, and do not stop")
    cores = len(os.sched_getaffinity(0))
    add("--workers", type=positive, default=cores, metavar="N", help="default: one for each core")
    return parser.parse_args()


def need_packages() -> None:
    """Moves to the checkout's own Python if only that has them."""
    if not (missing := missing_packages()):
        return
    venv = SCRIPTS.parent / ".venv"
    if any(venv.glob("lib/*/site-packages/tokenizers")) and Path(sys.prefix) != venv:
        os.execv(venv / "bin/python", [str(venv / "bin/python"), *sys.argv])
    raise BadInput(how_to_install(missing))


def run(arguments: argparse.Namespace) -> str:
    """Returns the summary."""
    need_packages()
    from preparing.hub import locate
    from preparing.output import output_prefix
    from preparing.paths import find_files
    from preparing.pipeline import prepare
    from tqdm import tqdm

    files = find_files(arguments.inputs)
    prefix = output_prefix(arguments.output, files)
    settings = Settings(
        tokenizer=locate(arguments.tokenizer, "tokenizer"),
        tokenizer_name=arguments.tokenizer,
        chat_template=arguments.chat_template,
        special_tokens=tuple(arguments.special_tokens),
        end_of_text=arguments.end_of_text,
        text_field=arguments.text_field,
        max_length=arguments.max_length,
        pairs=arguments.pairs,
        skips_bad_records=arguments.skip_bad_records,
    )
    tqdm.monitor_interval = 0  # no thread, since the workers are forked
    with tqdm(unit="B", unit_scale=True, mininterval=1, delay=1) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total or None
            bar.update(done - bar.n)

        return prepare(files, prefix, settings, arguments.workers, show)


def main() -> int:
    arguments = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        write_output(run(arguments) + "\n")
    except (BadInput, OSError) as error:
        print(f"prepare_data.py: {printable(str(error))}", file=sys.stderr)
        return EXIT_BAD_INPUT if isinstance(error, BadInput) else EXIT_FAILED
    return 0


if __name__ == "__main__":
    sys.exit(main())
