"""What is written about Braid, against the programs."""

import json
import re
import subprocess

import pytest
from conftest import BIN, ROOT, braid

jsonschema = pytest.importorskip("jsonschema")

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture(scope="module")
def schema():
    found = json.loads(braid("schema").stdout)
    jsonschema.Draft7Validator.check_schema(found)
    return jsonschema.Draft7Validator(found)


def test_the_page_of_keys_is_what_braid_prints():
    assert (ROOT / "docs/config-keys.md").read_text() == braid("schema", "--markdown").stdout


def test_the_schema_takes_the_shipped_configs_and_a_runs_own(schema, start):
    drill = {"fault": "slow", "rank": 0, "step": 1, "ms": 1}
    scaling = {"type": "yarn", "factor": 2, "original_max_position_embeddings": 8}
    job = start(1, {"train.steps": 1, "health.drill": drill, "model.rope_scaling": scaling})
    files = [job.finish().folder / "config.json", *ROOT.glob("configs/*.json")]
    for file in [*files, *ROOT.glob("configs/benchmarks/*.json")]:
        schema.validate(json.loads(re.sub(r"(^|\s)//.*", "", file.read_text())))


@pytest.mark.parametrize(
    "mistake",
    [
        {"model": {"layer": 2}},
        {"model": {"dropout": 1}},
        {"model": {"family": "bert"}},
        {"train": {"steps": 2.5}},
        {"parallel": "manual"},
        {"optimizer": {"betas": [0.9]}},
        {"data": {"train": [{"weight": 1}]}},
        {"health": {"drill": [{"fault": "slow"}]}},
    ],
)
def test_the_schema_and_braid_refuse_alike(schema, mistake):
    assert not schema.is_valid(mistake)
    ((key, value),) = mistake.items()
    braid("plan", "configs/tiny.json", f"{key}={json.dumps(value)}", "--gpus=1", status=2)


def test_every_command_has_help_with_examples():
    overview = braid("--help").stdout
    commands = re.findall(r"^  (\w+) ", overview.split("Examples:")[0], re.MULTILINE)
    assert {"train", "serve", "schema"} <= set(commands)
    for command in commands:
        assert f"braid {command}" in braid(command, "--help").stdout.split("Examples:")[1]
    assert "Examples:" in subprocess.check_output([BIN / "braidrun", "--help"], text=True)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page, path, anchor)


def test_a_command_with_flags_of_its_own_answers_megatrons_too():
    done = braid("plan", "configs/tiny.json", "--gpus=2", "--seq-length", "8", status=2)
    assert "Braid has data.sequence_length" in done.stderr
