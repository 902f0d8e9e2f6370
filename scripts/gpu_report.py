"""Checks Braid on this machine's GPU, and writes a report that is fit for a bug report.

A part that fails or hangs does not stop the others. Without parts it runs the first five, which
are stopped within ten minutes. docs/gpu-check.md says what each does.
"""

import argparse
import contextlib
import os
import platform
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from gpu_parts import ON_REQUEST, TEN_MINUTES, Attempt, PartFailed
from launched_job import ROOT, Record

PARTS = TEN_MINUTES | ON_REQUEST


@dataclass
class Outcome:
    name: str
    verdict: str = "not run"
    seconds: float = 0
    lines: tuple[str, ...] = ()


def machine_facts() -> Record:
    """Facts that are available even if Braid does not start."""
    facts: Record = {"system": f"{platform.platform()}, {time.strftime('%Y-%m-%d')}"}
    if "SIMULATED_GPU_VIOLATIONS" in os.environ:
        facts["rehearsal"] = "the GPU is simulated, so no time or rate below means anything"
    questions = {
        "nvidia-smi": "nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader",
        "commit": "cat commit" if (ROOT / "commit").exists() else "git describe --always --dirty",
    }
    for name, command in questions.items():
        with contextlib.suppress(OSError, PartFailed):
            answer = Attempt(time.monotonic() + 5, 0).run(*command.split())
            facts[name] = "; ".join(answer.stdout.splitlines())
    return facts


def run_part(name: str, deadline: float, steps: int, facts: Record) -> Outcome:
    began = time.monotonic()
    attempt = Attempt(deadline, steps)
    verdict = "passed"
    try:
        PARTS[name].check(attempt)
    except Exception as error:  # noqa: BLE001 - whatever it is, the other parts go on
        verdict = f"FAILED: {error}"
        if isinstance(error, PartFailed) and error.tail:
            attempt.findings.append("")
            attempt.quote("\n".join(error.tail))
    fallbacks = dict.fromkeys(attempt.facts.pop("fallbacks", []))
    if fallbacks and verdict == "passed":
        verdict = "FAILED: something fell back to a plainer path"
    facts.update(attempt.facts)
    lines = (*attempt.findings, *(f"\n- {line}" for line in fallbacks))
    return Outcome(name, verdict, time.monotonic() - began, lines)


def report_text(facts: Record, outcomes: list[Outcome]) -> str:
    lines = ["# Braid's GPU check", ""]
    for name, value in facts.items():
        text = ", ".join(f"{k} {v}" for k, v in value.items()) if isinstance(value, dict) else value
        lines.append(f"- {name}: {text}")
    lines += ["", "| Part | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {one.name} | {one.verdict} | {one.seconds:.0f} |" for one in outcomes]
    for one in outcomes:
        lines += ["", f"## {one.name}", "", *one.lines] if one.lines else []
    return "\n".join(lines) + "\n"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/check_gpu", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="all, or: " + " ".join(PARTS))
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), metavar="FILE")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    parser.add_argument("--steps", type=int, default=300, help="of `training`")
    parser.add_argument("--check-arguments", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    for name in set(arguments.parts) - {"all", *PARTS}:
        parser.error(f"'{name}' is none of: all {' '.join(PARTS)}")
    if not 0 < arguments.patience <= 1000 or arguments.steps < 10:
        parser.error("--patience must be above 0 and at most 1000, and --steps at least 10")
    if arguments.report.is_dir() or not arguments.report.parent.is_dir():
        parser.error(f"--report: {arguments.report} is not a file in a folder that exists")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.check_arguments:
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):  # so that the part is ended too
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    names = PARTS if "all" in arguments.parts else dict.fromkeys(arguments.parts or TEN_MINUTES)
    outcomes = [Outcome(name) for name in names]
    deadline = time.monotonic()
    facts = machine_facts()
    for index, name in enumerate(names):
        arguments.report.write_text(report_text(facts, outcomes))  # in case this is killed
        print(f"==> {name}", file=sys.stderr, flush=True)
        deadline += PARTS[name].seconds * arguments.patience
        outcomes[index] = run_part(name, deadline, arguments.steps, facts)
    arguments.report.write_text(report_text(facts, outcomes))
    print(report_text(facts, outcomes), f"This is in {arguments.report}", sep="\n")
    return 0 if all(one.verdict == "passed" for one in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
