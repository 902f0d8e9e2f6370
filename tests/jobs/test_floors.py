import re
import subprocess

from conftest import ROOT


def test_an_include_that_points_upwards_is_named(tmp_path):
    (tmp_path / "kernels").mkdir()
    lines = ['"utils/a.h"', '"parallel/mesh.h"', "<runtime/b.h>", '"utils/../tools/c.h"', "<map>"]
    (tmp_path / "kernels/norm.cu").write_text("".join(f"#include {line}\n" for line in lines))
    command = [ROOT / "scripts/check_floors.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and re.findall(r"norm.cu:(\d)", done.stdout) == ["2", "3", "4"]
