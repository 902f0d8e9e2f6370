import graphlib
import re
import subprocess

from conftest import ROOT


def check(tmp_path, files):
    """Returns the check's lines about a tree of these files."""
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    command = [ROOT / "scripts/check_floors.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == bool(done.stdout) and not done.stderr
    return done.stdout


def faults_with(tmp_path, files):
    lines = check(tmp_path, files).splitlines()
    return {line.removeprefix(f"{tmp_path}/").partition(":")[0] for line in lines}


def test_an_include_that_points_upwards_is_named(tmp_path):
    lines = ['"utils/a.h"', '"parallel/mesh.h"', "<runtime/b.h>", '"utils/../tools/c.h"', "<map>"]
    printed = check(tmp_path, {"kernels/norm.cu": "\n".join(f"#include {line}" for line in lines)})
    assert re.findall(r"norm.cu:(\d)", printed) == ["2", "3", "4"]


def test_a_cycle_planted_between_any_two_folders_is_named(tmp_path):
    tops = ("utils", "kernels", "parallel", "optimizer", "runtime", "braid", "tools")
    headers = [file for top in tops for file in (ROOT / top).rglob("*.h")]
    folders = sorted({str(file.parent.relative_to(ROOT)) for file in headers})
    assert {"runtime", "runtime/health", "runtime/plan/cost", "parallel/comm"} <= set(folders)
    edges = {
        (one, other): f"{one}/to_{i}.h"
        for one in folders
        for i, other in enumerate(folders)
        if one != other
    }
    named = faults_with(tmp_path, {file: f'#include "{to}/x.h"' for (_, to), file in edges.items()})
    allowed = {one: set() for one in folders}
    for (one, other), file in edges.items():
        if file not in named:
            allowed[one].add(other)
    graphlib.TopologicalSorter(allowed).prepare()  # raises on a cycle of any length
    assert "runtime/health" in allowed["runtime/monitor"]


def test_a_new_folder_and_a_component_with_the_whole_config_are_named(tmp_path):
    files = {
        "runtime/new/a.h": "",
        "runtime/health/whole.h": "void f(const Config& config);",
        "runtime/health/section.h": "void f(const HealthConfig& config);  // not Config",
        "runtime/job/whole.h": "void f(const Config& config);",
    }
    assert faults_with(tmp_path, files) == {"runtime/new/a.h", "runtime/health/whole.h"}
