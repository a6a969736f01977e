"""A system without the modules that only Unix has."""

import os
import subprocess
import sys

import pytest

PRETEND = "import sys; sys.modules['fcntl'] = None"


@pytest.mark.parametrize(
    ("arguments", "code", "last_line"),
    [
        (["-m", "forge.train", "--steps", "5"], 2, "error: "),
        (["-m", "forge", "check"], 2, "error: "),
        (["forge.exe", "watch", "run"], 2, "error: "),
        (["-c", "from forge import Native"], 1, "ImportError: "),
    ],
)
def test_every_way_in_names_wsl(tmp_path, arguments, code, last_line):
    (tmp_path / "sitecustomize.py").write_text(PRETEND)
    (tmp_path / "forge.exe").write_text("from forge.__main__ import main")
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    done = subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths},
    )
    assert done.returncode == code and "ModuleNotFoundError" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(f"{last_line}Forge needs Linux")
    assert "WSL" in done.stderr
