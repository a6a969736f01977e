"""The peers' virtual environments, made on first use. Their pins conflict with Forge's own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PUFFERLIB = "pufferlib==3.0.0"
_VENV_OF = {"rllib": "peers", "sb3": "peers", "puffer": "puffer", "benchmarl": "benchmarl"}


def python_for(trainer: str) -> Path:
    """The interpreter that can run a trainer."""
    if trainer not in _VENV_OF:
        return Path(sys.executable)
    name = _VENV_OF[trainer]
    venv, requirements = ROOT / f".venv-{name}", HERE / f"requirements-{name}.txt"
    python, stamp, pins = venv / "bin/python", venv / "installed", requirements.read_text()
    if not stamp.exists() or stamp.read_text() != pins:
        print(f"Installing {venv.name}, which takes a few minutes.", flush=True)
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        # Alone and first, so that no other package's open range chooses the build.
        _pip(python, next(pin for pin in pins.splitlines() if pin.startswith("torch==")))
        _pip(python, "--requirement", requirements)
        if name == "puffer":
            _build_pufferlib(python)
        stamp.write_text(pins)
    return python


def _pip(python: Path, *arguments: str | Path, **variables: str) -> None:
    command = [python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments]
    subprocess.run(command, check=True, env=os.environ | variables)


def _build_pufferlib(python: Path) -> None:
    """Build the trainer and one game. Its own build of the games downloads a graphics library."""
    with tempfile.TemporaryDirectory() as scratch:
        source = _pufferlib_source(python, scratch)
        _pip(python, "--no-deps", "--no-build-isolation", source, NO_OCEAN="1")
        ask = "import numpy, sysconfig as s; print(numpy.get_include(), s.get_path('include'), "
        ask += "s.get_path('platlib'), sep='\\n')"
        *includes, packages = subprocess.check_output([python, "-c", ask], text=True).splitlines()
        includes += map(str, source.glob("raylib-*/include"))
        game = "pufferlib/ocean/breakout"
        command = ["cc", "-shared", "-fPIC", "-O3", "-flto", "-fwrapv", "-DNDEBUG", "-w"]
        # The drawing calls stay unresolved, which is harmless when they are bound lazily.
        command += ["-Wl,-z,lazy", *(f"-I{folder}" for folder in includes)]
        command += [f"{source}/{game}/binding.c", "-o", f"{packages}/{game}/binding.so", "-lm"]
        subprocess.run(command, check=True)


def _pufferlib_source(python: Path, scratch: str) -> Path:
    """Unpack and mend setup.py, which lacks a name under NO_OCEAN and takes nvcc for a GPU."""
    command = [python, "-m", "pip", "download", "--no-deps", "--no-build-isolation", "--no-clean"]
    variables = os.environ | {"NO_OCEAN": "1", "TMPDIR": scratch}
    # pip fails on these, but only after unpacking.
    tried = subprocess.run([*command, PUFFERLIB], env=variables, cwd=scratch, capture_output=True)
    for setup in Path(scratch).glob("pip-download-*/pufferlib*/setup.py"):
        cpu_only = setup.read_text().replace('shutil.which("nvcc")', "False")
        setup.write_text("c_extension_paths = []\n" + cpu_only)
        return setup.parent
    raise subprocess.CalledProcessError(tried.returncode, tried.args, stderr=tried.stderr)
