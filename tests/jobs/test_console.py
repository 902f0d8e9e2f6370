"""The output: training never waits for it, results are never lost, and names are only shown."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
from conftest import BIN, ROOT, SMALL, braid, braidrun
from terminals import pipe_fixture, terminal_fixture  # noqa: F401

CTRL_S, CTRL_Q = b"\x13", b"\x11"
CHECKPOINT = ROOT / "tests/fixtures/checkpoint-v1/step-00000003"
CONFIG = ["configs/tiny.json", *(f"{key}={json.dumps(value)}" for key, value in SMALL.items())]

# One line for each step, which is short, and none for a loss spike.
CHATTY = {
    "optimizer": {"lr": 0, "min_lr": 0},
    "monitor.log_every": 1,
    "health.straggler.enabled": False,
    "model.layers": 1,
    "model.hidden": 16,
    "train.global_batch": 2,
    "data.sequence_length": 4,
}


def run(*words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    return subprocess.run(words, cwd=ROOT, env=environment, timeout=120, check=False, **options)


def steps_shown(text):
    return [int(step) for step in re.findall(r"^(?:\[\w+\]:)?step +(\d+)/", text, re.MULTILINE)]


def outrun_the_reader(job):
    """Until more has waited, and for longer, than is ever kept."""
    job.wait_for_training()
    since = time.monotonic()
    job.wait_for(lambda: job.get("/status")["step"] > 1200 and time.monotonic() > since + 3)
    job.wait_for_steps(5)


@pytest.mark.parametrize("wrapper", [None, [], ["sh", "-c", '"$@"; exit $?', "sh"]])
def test_a_stalled_reader_loses_counted_lines_and_gets_the_last(start, pipe, tmp_path, wrapper):
    logged = braidrun(1, "--tee=1", f"--log-dir={tmp_path / 'logs'}")
    job = start([*pipe.prefix, *([] if wrapper is None else logged + wrapper)], CHATTY)
    outrun_the_reader(job)
    job.process.terminate()
    job.finish(75)
    text = pipe.read()
    steps = [record["step"] for record in job.events("step")]
    assert job.events("checkpoint")[-1]["step"] == steps[-1] == steps_shown(text)[-1]
    assert f"stopped after step {steps[-1]}" in text
    dropped = sum(int(n.replace(",", "")) for n in re.findall(r"dropped ([\d,]+) line", text))
    assert 0 < dropped == len(steps) - len(steps_shown(text))
    if wrapper is not None:
        (log,) = (tmp_path / "logs").rglob("stdout.log")
        assert steps_shown(log.read_text()) == steps


def test_a_slow_terminal_gets_the_last_lines(start, terminal):
    terminal.type(CTRL_S)
    job = start(terminal.prefix, CHATTY | {"train.steps": 400})
    job.wait_for(lambda: job.events("end"))
    terminal.type(CTRL_Q)
    while job.process.poll() is None:
        terminal.read(1000)
        time.sleep(0.02)
    assert job.process.returncode == 0 and "done    400 steps" in terminal.read()


def test_a_terminal_under_ctrl_s_holds_up_no_restart_no_save_and_no_exit(start, terminal):
    terminal.type(CTRL_S)
    crash = {"health.drill": {"fault": "crash", "rank": 0, "step": 2}}
    launched = start([*terminal.prefix, *braidrun(1, "--max-restarts=1")], crash)
    launched.wait_for(lambda: any(step["step"] > 2 for step in launched.events("step")))
    launched.process.terminate()
    assert launched.finish(75).events("checkpoint") and terminal.read() == ""


def test_a_terminal_under_ctrl_s_holds_up_no_watchdog(start, terminal):
    terminal.type(CTRL_S)
    hang = {"health.drill": {"fault": "hang", "rank": 0, "step": 2}, "health.timeout_s": 1}
    job = start(terminal.prefix, hang)
    job.wait_for(lambda: job.events("hang"))
    terminal.type(CTRL_Q)
    job.finish(1)
    assert "braid: no progress for 1 s" in terminal.read()


def test_another_programs_output_is_whole_however_late_it_is_read(tmp_path):
    script = f"seq -99999 0; touch {tmp_path}/begun; sleep 2.5; seq 500000"
    command = [*braidrun(1), "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        while not (tmp_path / "begun").exists():
            assert launcher.poll() is None
            time.sleep(0.02)
        time.sleep(3)  # longer than a line of `braid train` waits
        assert launcher.stdout.read().split() == [str(n) for n in range(-99999, 500001)]
    assert launcher.returncode == 0


def test_a_signal_ends_a_launcher_whose_program_waits_for_a_reader(pipe):
    with subprocess.Popen([*pipe.prefix, *braidrun(1), "yes"]) as launcher:
        try:
            while not pipe.read(1):
                assert launcher.poll() is None
            launcher.terminate()
            assert launcher.wait(timeout=60) == 143
        finally:
            launcher.kill()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    braid("train", *CONFIG, "train.steps=1", f"output={folder}")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "braid --version",
        "braid train --help",
        "braid schema",
        "braid plan configs/tiny.json --gpus=1 --json",
        "braid status {run}",
        "braid eval {run}/config.json",
        "braid verify {run}/config.json",
        "braid sample {run} --device=cpu",
        "braid export {run} {run}-exported",
        "braid bench {run}/config.json --only=step --seconds=0",
        "braidrun --help",
        "braidrun echo result",
        "braidrun braid eval {run}/config.json",
    ],
)
def test_a_result_that_cannot_be_written_is_a_failure(trained, command):
    program, *words = command.format(run=trained).split()
    with open("/dev/full", "w") as full:
        done = run(BIN / program, *words, stdout=full)
    said = f"{program}: cannot write the standard output: No space left on device\n"
    assert (done.returncode, done.stderr.decode()) == (1, said)


def test_a_closed_output_and_a_reader_that_has_left_are_no_success():
    assert run("sh", "-c", 'exec "$0" schema >&-', BIN / "braid").returncode == 1
    outlet, inlet = os.pipe()
    os.close(outlet)
    done = run(BIN / "braid", "schema", stdout=inlet)
    os.close(inlet)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_log_that_cannot_be_written_fails_the_launcher(tmp_path):
    limited = ["env", "--ignore-signal=XFSZ", "prlimit", "--fsize=1000"]
    done = run(*limited, *braidrun(1, "-r", "1", f"--log-dir={tmp_path}"), "seq", "1000")
    assert done.returncode == 1 and b"cannot write the logs in" in done.stderr


def test_training_whose_progress_cannot_be_written_is_done_and_says_so(tmp_path):
    with open("/dev/full", "w") as full:
        words = [*CONFIG, "train.steps=1", f"output={tmp_path}/run"]
        done = run(BIN / "braid", "train", *words, stdout=full)
    assert done.returncode == 0
    assert re.fullmatch(rb"braid: dropped \d+ lines of .*No space left on device\n", done.stderr)


# A title, a bell, a forged line, DEL and an 8-bit CSI; and a letter that must stay.
NAME = "é\x1b]0;x\x07\r\nforged\t\x7f\x9b"
SHOWN = r"é\u001b]0;x\u0007\u000d\nforged\u0009\u007f\u009b"


def assert_only_shown(done, name=SHOWN):
    said = (done.stdout + done.stderr).decode()
    assert name in said and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]|\nforged", said), said


def test_control_characters_in_names_are_escaped(tmp_path):
    folder, missing = tmp_path / NAME, tmp_path / f"no {NAME}"
    words = [*CONFIG, "train.steps=1", f"output={json.dumps(str(folder))}"]
    for command in (
        ["train", *words],
        ["eval", *words],
        ["status", folder],
        ["export", folder, folder / "exported"],
        ["train", missing],
        ["sample", missing],
    ):
        assert_only_shown(run(BIN / "braid", *command))
    assert_only_shown(run(BIN / "braidrun", "braid", "train", missing))
    assert_only_shown(run(BIN / "braidrun", missing))
    assert_only_shown(run(BIN / "braidrun", f"--nproc-per-node={NAME}", "true"))
    assert_only_shown(run(BIN / "braid", "status", b"a\x9b\xc0\x9bb"), r"a\x9b\xc0\x9bb")


def test_a_suggested_word_with_control_characters_can_be_pasted(tmp_path):
    file = tmp_path / f"it's \\ {NAME}"
    file.write_text('{"model_type": "gpt2"}')
    word = run(BIN / "braid", "train", file).stderr.decode().split(", with ")[1]
    pasted = run("env", "LC_ALL=C.UTF-8", "bash", "-c", f"printf %s {word}")
    assert "\x1b" not in word and pasted.stdout.decode() == f"model.config={file}"


def test_data_keeps_its_control_characters_unless_it_goes_to_a_terminal(terminal):
    sample = [
        BIN / "braid",
        "sample",
        CHECKPOINT,
        "--device=cpu",
        "--prompt=\x1bc\r",
        "--max-tokens=1",
    ]
    assert run(*sample).stdout.startswith(b"\x1bc\r")
    run(*terminal.prefix, *sample)
    assert terminal.read().startswith(r"\u001bc\u000d")
    assert run(*braidrun(1), "printf", r"\033[1m\377").stdout == b"\x1b[1m\xff"


def test_prepare_data_escapes_names_and_fails_if_it_cannot_write(tmp_path):
    prepared = pytest.importorskip("prepared")
    prepared.save_tokenizer(tmp_path / "tokenizer")
    flags = ["--tokenizer", tmp_path / "tokenizer", "--output", tmp_path / NAME]
    assert SHOWN in prepared.prepare(ROOT / "tests/fixtures/prose.txt", *flags)
    assert_only_shown(run(*prepared.SCRIPT, tmp_path / f"no {NAME}", *flags))
    assert_only_shown(run(*prepared.SCRIPT, "input", *flags, f"--{NAME}"))
    with open("/dev/full", "w") as full:
        done = run(sys.executable, "-Bu", prepared.SCRIPT[-1], "--help", stdout=full)
    assert done.returncode == 1 and b"cannot write the standard output" in done.stderr
