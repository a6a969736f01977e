import os
import subprocess
import sys

import pytest

import forge
from forge import Config, ForgeError, UsageError, cli
from forge.__main__ import COMMANDS, main


def parse(*argv):
    parser = cli.Parser("train", None)
    parser.add_argument("run", nargs="?")
    parser.add_fields(Config.fields)
    return parser.read(argv)


def exit_code(call, *arguments):
    with pytest.raises(SystemExit) as caught:
        call(*arguments)
    return caught.value.code


def test_only_given_flags_appear():
    arguments = parse("--run-dir", "a", "--steps=2M", "--env-kwargs", '{"a": 1}', "--no-combat")
    expected = {"run_dir": "a", "steps": 2_000_000, "env_kwargs": {"a": 1}, "combat": False}
    assert cli.given(arguments, Config.fields) == expected


def test_a_switch_takes_only_true_or_false():
    assert vars(parse("--combat", "random")) == {"combat": True, "run": "random"}
    assert vars(parse("--combat", "false")) == {"combat": False, "run": None}


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--run_dir=a"], "Did you mean '--run-dir'"),
        (["--gamma", "2"], "from 0 to 1"),
        (["--lr", "-0.1"], "at least 0"),
        (["--lr"], "expected one argument"),
    ],
)
def test_wrong_flags(argv, message):
    with pytest.raises(UsageError, match=message):
        parse(*argv)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("forge.config.Confg", "Did you mean 'Config'"),
        ("no_such_module:A", "no module"),
        ("no/file.py:A", "no file"),
        ("file.py", "path/file.py:Name"),
        ("json:loads", "not a subclass"),
    ],
)
def test_wrong_config_paths(path, message):
    with pytest.raises(UsageError, match=message):
        cli.config_class(path)


def test_an_error_in_the_users_file_is_not_hidden(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text("import no_such_dependency")
    with pytest.raises(ModuleNotFoundError):
        cli.config_class(f"{tmp_path}/mine.py:Mine")


@pytest.mark.parametrize(
    ("error", "code", "printed"),
    [
        (UsageError("why"), 2, "error: why\n"),
        (ForgeError("why"), 1, "error: why\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_exit_codes(capsys, error, code, printed):
    def command(argv):
        raise error

    assert (exit_code(cli.run, command), capsys.readouterr().err) == (code, printed)


def test_stdout_is_kept_for_the_result(capfd):
    with cli.quiet_stdout():
        print("python")
        os.write(1, b"native\n")
    cli.print_json({"score": 1})
    assert capfd.readouterr() == ('{"score": 1}\n', "python\nnative\n")


def test_the_script_runs_a_command_and_suggests_the_nearest(tmp_path, monkeypatch, capsys):
    (tmp_path / "example.py").write_text("def main(argv): print(argv); return 3")
    monkeypatch.setattr(forge, "__path__", [*forge.__path__, str(tmp_path)])
    monkeypatch.setitem(COMMANDS, "example", "an example")
    assert exit_code(main, ["example", "--help"]) == 3
    assert capsys.readouterr().out == "['--help']\n"
    assert exit_code(main, ["exmaple"]) == 2
    assert "Did you mean 'example'" in capsys.readouterr().err
    assert exit_code(main, ["--version"]) == exit_code(main, []) == 0
    text = capsys.readouterr().out
    assert forge.__version__ in text and "an example" in text


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "forge", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "forge.cli" in imported and not imported & {"numpy", "torch", "ray", "numba"}
