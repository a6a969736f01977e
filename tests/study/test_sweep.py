import contextlib
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from rich.console import Console

from forge import Config, UsageError, load, sweep
from forge.runs import checkpoints
from forge.runs.folder import RunFolder
from forge.runs.metrics import read_metrics
from forge.study.reporting import Reporter
from forge.study.sweeping.axes import read_axes
from forge.study.sweeping.folder import minimizes, run_name
from tests.cluster.nodes import ray_namespace
from tests.fixtures.measure import RUNS

TOYS = Path(__file__).with_name("toys.py")
SMALL = ["--config", f"{TOYS}:Small"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def command(out, capfd):
    """Runs a sweep in this process, and gives its JSON with the exit code under `code`."""

    def command(flags, *more, ray="local"):
        capfd.readouterr()
        try:
            code = sweep.main(
                [*SMALL, "--out", str(out), "--json", "--ray", ray, *flags.split(), *more]
            )
        except KeyboardInterrupt:
            code = 130
        return json.loads(capfd.readouterr().out) | {"code": code}

    return command


def column(result, name):
    return [run[name] for run in result["runs"]]


def launches(result):
    return [len(list(Path(run).glob("events.*"))) for run in column(result, "run_dir")]


def test_a_grid_trains_what_train_would_and_repeats_nothing(command, native):
    first = command("--grid env_kwargs.level=1,3 lr=1e-3,0.001 --seeds 2 --seed 5")
    assert (first["code"], column(first, "seed")) == (0, [5, 5, 6, 6])
    assert column(first, "status") == ["finished"] * 4
    assert first["summary"][0] == {
        "settings": {"env_kwargs.level": 3, "lr": 0.001},
        **{"runs": 2, "left_out": 0, "metric": "score", "iqm": 3, "interval": [3, 3], "mean": 3},
    }
    alone = native(sweep.cli.config_class(SMALL[1]), env_kwargs={"level": 3}, seed=6)
    last = first["runs"][-1]["run_dir"]
    assert alone.train()["value_loss"] == read_metrics(last)[-1]["value_loss"]

    more = command("--grid lr=1e-3 env_kwargs.level=1,3 seed=5,6,7")
    assert launches(more) == [1] * 6 and more["summary"][0]["runs"] == 3
    longer = command("--grid lr=1e-3 env_kwargs.level=3 --seed 6 --updates 12")
    assert launches(longer) == [2] and len(read_metrics(last)) == 12

    with pytest.raises(UsageError, match="trained with hidden=4, and this sweep has 8"):
        command("--grid lr=1e-3 env_kwargs.level=3 --seed 6 --hidden 8")
    with pytest.raises(UsageError, match="holds another sweep"):
        command("--grid lr=1e-3")


def test_a_setting_goes_only_to_the_algorithms_that_have_it(command):
    tuned = f"{TOYS}:Tuned"
    result = command(f"--grid knob=1,2 algorithm=ppo,{tuned} --updates 1")
    assert column(result, "settings") == [
        {"algorithm": "ppo"},
        {"algorithm": tuned, "knob": 1},
        {"algorithm": tuned, "knob": 2},
    ]
    assert checkpoints.find(result["runs"][2]["run_dir"]).meta["config"]["knob"] == 2
    with pytest.raises(UsageError, match="holds another sweep"):  # so the flag itself was taken
        command(f"--grid algorithm=ppo,{tuned} --knob 3")


def test_a_config_may_compute_its_algorithm(command):
    result = command(f"--config {TOYS}:Computing --grid knob=1 --clip 0.1 --updates 1")
    saved = checkpoints.find(result["runs"][0]["run_dir"]).meta["config"]
    assert (saved["knob"], saved["clip"]) == (1, 0.1)


def test_a_dict_with_numbers_as_keys_counts_as_any_setting(command):
    command("--updates 1")
    with pytest.raises(UsageError, match="trained with per_population=unset"):
        command(f"--config {TOYS}:ByNumber --updates 1 --seeds 2")


def test_an_axis_may_be_an_entry_of_the_optimizers_keywords(command):
    result = command("--grid optimizer_kwargs.momentum=0,0.9 --optimizer sgd --updates 1")
    saved = [checkpoints.find(run).meta["config"] for run in column(result, "run_dir")]
    assert [one["optimizer_kwargs"] for one in saved] == [{"momentum": 0}, {"momentum": 0.9}]


def test_runs_that_start_from_a_released_run_go_on(command):
    flags = f"--grid lr=1e-3 --env gym:CartPole-v1 --hidden 8 --init-from {RUNS['es'][0]}"
    for updates in "1", "2":
        assert column(command(flags, "--updates", updates), "status") == ["finished"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid lr=1e-3,fast", "lr must be a number"),
        ("--grid lr=0,001", "commas"),
        ("--grid entrpy=0,1", "Did you mean 'entropy'"),
        ("--grid knob=1,2", "not a setting"),
        ("--grid algorithm=es clip=0.1,0.2", "clip is a setting of ppo"),
        ("--grid algorithm=es --clip 0.1", "clip is a setting of ppo"),
        ("--grid lr", "Cannot read the axis"),
        ("--grid lr=1 --lr 2", "both a flag and an axis"),
        ("--grid env=gym:CartPole-v1,gym:CartPole-v9", "CartPole-v9"),
        ("--grid env_kwargs.levle=1", "takes no keyword 'levle'"),
        ("--grid algorithm=ppo,es --asynchronous", "With algorithm=es: .* asynchronous"),
        ("--grid log=none,wnadb", "Did you mean 'wandb'"),
        ("--grid lr=0.1..1", "--search"),
        ("--grid lr=1,2 --metric retrun", "Did you mean 'return'"),
        ("--grid lr=1,2 --metric eval/return", "Give --eval-every"),
        ("--grid lr=1,2 --seeds 10000", "at most 10,000"),
        ("--grid run_dir=a,b", "cannot be an axis"),
        ("--search gamma=0.9..1.1", "gamma must be"),
        ("--search lr=1..0.1", "to a higher one"),
        ("--search lr=0..1:log", "above 0"),
    ],
)
def test_a_bad_value_is_refused_before_anything_starts(command, out, flags, message):
    with pytest.raises(UsageError, match=message):
        command(flags)
    assert not out.exists()


def test_axes_are_read_as_people_type_them():
    words = ["gae-lambda=0.9,", "0.95", 'env_kwargs={"a": [1, 2], "b": "x,]"},{}']
    assert read_axes(words) == {
        "gae_lambda": ["0.9", "0.95"],
        "env_kwargs": ['{"a": [1, 2], "b": "x,]"}', "{}"],
    }
    names = {run_name({"tag": text}, 0) for text in ("a/b", "a b", "a-b", "../..", "é" * 300)}
    assert len(names) == 5 and all("/" not in name and len(name) < 200 for name in names)


def test_a_second_sweep_on_the_folder_is_refused(command, out):
    out.mkdir()
    with contextlib.closing(RunFolder(out)), pytest.raises(UsageError, match="Another sweep"):
        command("--seeds 2")


def test_ctrl_c_saves_and_the_same_command_goes_on(command):
    os.environ["PRESS_CTRL_C"] = "1"  # the game takes it out as it presses
    cut = command("--grid env_kwargs.level=1,2,3")
    assert (cut["code"], column(cut, "status")) == (130, ["finished", "stopped", "waiting"])
    assert checkpoints.find(cut["runs"][1]["run_dir"]).update == 5
    assert (len(cut["summary"]), cut["left_out"]) == (1, 2)
    whole = command("--grid env_kwargs.level=1,2,3")
    assert column(whole, "value") == [1, 2, 3] and launches(whole) == [1, 2, 1]


def test_a_budget_of_env_steps_ends_the_runs_and_is_the_reports_axis(command, out):
    result = command("--grid envs=1,2 --updates none --env-steps 16")
    assert [read_metrics(run)[-1]["update"] for run in column(result, "run_dir")] == [4, 2]
    files = dict(Reporter([str(out)], None, None).files(Config(), 1, 0))
    assert files["score-summary.csv"].startswith("method,env,runs,left out,env_steps,")
    assert files["score-summary.csv"].count(",1,0,16.0,") == 2


def test_seconds_count_over_all_launches(command):
    run = command("--updates 2")["runs"][0]["run_dir"]
    spent = read_metrics(run)[-1]["seconds"]
    assert launches(command(f"--updates none --seconds {spent}")) == [1]
    command(f"--updates none --seconds {spent + 1e-6}")
    assert len(read_metrics(run)) == 3


def test_the_live_table_shows_a_value_as_text(out, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr("forge.study.sweeping.board.REDRAW_SECONDS", 0)
    monkeypatch.setattr(
        "forge.runs.dashboard.Console",
        lambda **how: Console(force_interactive=True, force_terminal=True, width=100, **how),
    )
    with contextlib.redirect_stdout(screen):
        sweep.main([*SMALL, "--out", str(out), "--ray", "local", "--grid", "env_kwargs.tag=[red]x"])
    assert all(text in screen.getvalue() for text in ("env_kwargs.tag=[red]x", " 50%  1 running"))


def test_a_search_gives_up_poor_trials_and_goes_on_where_it_stopped(command, out):
    flags = "--search env_kwargs.level=0.1..10:log hidden=2..6 recurrent=false --minimize"
    first = command(f"{flags} --trials 9")
    levels = [settings["env_kwargs.level"] for settings in column(first, "settings")]
    assert first["summary"][0]["iqm"] == pytest.approx(min(levels))
    pruned = [run for run in first["runs"] if run["status"] == "pruned"]
    assert pruned and all(len(read_metrics(run["run_dir"])) == 2 for run in pruned)

    more = command(f"{flags} --trials 10")
    assert column(more, "status")[:9] == column(first, "status") and launches(more) == [1] * 10
    assert more["runs"][9]["settings"]["env_kwargs.level"] not in levels
    journal = optuna.storages.journal.JournalFileBackend(str(out / "optuna.log"))
    study = optuna.load_study(study_name="sweep", storage=optuna.storages.JournalStorage(journal))
    assert study.best_value == more["summary"][0]["iqm"]
    for change, message in ("--metric entropy", "judged by score"), ("--updates 20", "updates=10"):
        with pytest.raises(UsageError, match=message):
            command(f"{flags} {change}")


def test_a_search_judges_no_run_that_is_warming_up(command, monkeypatch):
    monkeypatch.setattr(optuna.Trial, "should_prune", lambda trial: True)
    world = "--env survival --agents 2 --populations 1 --horizon 1"
    (run,) = command(f"{world} --search lr=1e-4..1e-2 --trials 1 --updates 80")["runs"]
    warm = ["warming_up" not in line for line in read_metrics(run["run_dir"])]
    assert run["status"] == "pruned" and warm == [False] * 31 + [True]


def test_a_trial_that_was_cut_short_goes_on_with_its_seeds(command):
    flags = "--search lr=1e-4..1e-2 env_kwargs.level=2 --trials 1 --seeds 2"
    os.environ["PRESS_CTRL_C"] = "1"  # the game takes it out as it presses
    cut = command(flags)
    assert column(cut, "status") == ["stopped", "waiting"]
    with pytest.raises(UsageError, match="judged by score"):
        command(f"{flags} --metric kl")
    whole = command(flags)
    assert column(whole, "settings") == column(cut, "settings") and launches(whole) == [2, 1]
    assert whole["summary"][0]["runs"] == 2


def test_a_search_stops_at_a_metric_that_does_not_exist(command):
    with pytest.raises(UsageError, match="Did you mean 'score'"):
        command("--search lr=0..1 --trials 3 --metric scroe")
    assert launches(command("--search lr=0..1 --trials 2")) == [1, 1]


def test_a_sweep_stops_once_no_kind_of_run_has_had_its_metric(command, out):
    flags = "--grid algorithm=es,ppo lr=0.1,0.2 --updates 1 --es-pairs 1"
    with pytest.raises(UsageError, match="Did you mean 'value_loss'"):
        command(f"{flags} --metric valueloss")
    assert len(list(out.glob("*/checkpoints"))) == 3
    assert [row["runs"] for row in command(f"{flags} --metric kl")["summary"]] == [1, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid lr=0.1 --gamma 0.5 --seeds 2 --updates 1", "updates=2, and this sweep has 1"),
        ("--grid lr=0.1 --gamma 0.5 --seed 1 --updates 3", "updates=2, and this sweep has 3"),
        ("--grid lr=0.1 --gamma 0.6 --seed 1 --updates 2", "gamma=0.5, and this sweep has 0.6"),
        ("--grid lr=0.2 --updates 2", "gamma=0.5, and this sweep has 0.99"),
    ],
)
def test_new_runs_must_be_like_those_in_the_folder(command, out, flags, message):
    command("--grid lr=0.1 --gamma 0.5 --updates 2")
    with pytest.raises(UsageError, match=message):
        command(flags)
    assert len(list(out.glob("*/checkpoints"))) == 1


def test_a_number_and_its_text_are_two_runs(command):
    result = command('--grid env_kwargs.tag=1,"1" --updates 1')
    assert launches(result) == [1, 1] and len(set(column(result, "run_dir"))) == 2
    assert [row["settings"]["env_kwargs.tag"] for row in result["summary"]] == [1, "1"]


def test_settings_that_a_search_tries_twice_get_no_interval_from_it(command):
    (row,) = command("--search recurrent=false --trials 2 --updates 1")["summary"]
    assert (row["runs"], row["left_out"], row["interval"]) == (1, 1, None)


def test_a_report_follows_a_sweep_that_minimizes(command, out):
    command("--grid env_kwargs.level=3,1 --minimize --updates 1")
    for minimize, best in (None, "env_kwargs.level=1"), (False, "env_kwargs.level=3"):
        files = dict(Reporter([str(out)], None, None, minimize).files(Config(), 1, 0))
        assert files["score-summary.csv"].splitlines()[1].startswith(best)
        assert re.match(f"{best},[^,]*,1.0,", files["score-improvement.csv"].splitlines()[1])


def test_a_search_that_noted_no_direction_is_reported_by_its_own(command, out):
    command("--search env_kwargs.level=1..9 --trials 1 --minimize --updates 1")
    record = json.loads((out / "sweep.json").read_text())
    del record["minimized"], record["flags"]
    (out / "sweep.json").write_text(json.dumps(record))
    assert (minimizes(out, "score"), minimizes(out, "kl")) == (True, None)


@pytest.mark.parametrize("torn", [b'\n{"op_code":4,"wor', b""])
def test_a_search_goes_on_after_a_kill_in_the_middle_of_a_record(command, out, torn):
    flags, journal = "--search lr=0..1 --updates 1 --trials", out / "optuna.log"
    command(f"{flags} 1")
    whole = journal.read_bytes()
    journal.write_bytes(whole.rstrip() + torn)
    (out / "optuna.log.lock").symlink_to("/gone/optuna.log")
    assert launches(command(f"{flags} 2")) == launches(command(f"{flags} 2")) == [1, 1]
    assert journal.read_bytes().startswith(whole)


def test_a_sweeps_files_choose_no_code_and_no_path(command, out, tmp_path):
    (tmp_path / "theirs.py").write_text("raise SystemError('imported')")
    flags, journal = "--search algorithm=ppo --updates 1 --trials 1", out / "optuna.log"
    command(flags)
    journal.write_text(journal.read_text().replace("ppo", f"{tmp_path}/theirs.py:X"))
    with pytest.raises(UsageError, match="is not this search's"):
        command(flags)
    journal.unlink()
    journal.symlink_to(tmp_path / "theirs.py")
    with pytest.raises(UsageError, match="leads out of the sweep's folder"):
        command(flags)


def test_on_ray_a_failed_run_stops_no_other(command, private_ray):
    result = command("--grid env_kwargs.fault=raise,crash,no realms=1 --jobs 2", ray="default")
    assert (result["code"], column(result, "status")) == (1, ["failed", "failed", "finished"])
    raised, crashed, sound = result["runs"]
    assert raised["error"] == "RuntimeError: the dial came off" and "died" in crashed["error"]
    assert "toys.py" in Path(raised["run_dir"], "error.txt").read_text()
    assert checkpoints.find(sound["run_dir"]).meta["config"]["_class"] == SMALL[1]
    assert load(sound["run_dir"]) is not None

    wide = command("--grid env_kwargs.fault=no realms=2", ray="default")
    saved = checkpoints.find(wide["runs"][0]["run_dir"]).meta["config"]
    assert (wide["code"], saved["ray"], saved["realms"]) == (0, "default", 2)


def test_a_killed_sweep_goes_on(command, out):
    flags = "--grid updates=1,100000 --jobs 1"
    words = [sys.executable, "-m", "forge.sweep", *SMALL, "--out", out, *flags.split()]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("running   updates=100000"))
        os.kill(process.pid, signal.SIGKILL)
    again = command("--grid updates=1,2")
    assert column(again, "status") == ["finished"] * 2 and launches(again) == [1, 1]


TUNE = """
import json, sys
import ray
from ray import tune
import forge.train

config, folder = sys.argv[1:]

def trial(values):
    forge.train.main(["--config", config, "--log", "ray.tune:report", "--realms", "1",
                      "--env-kwargs", json.dumps(values), "--run-dir", folder])

ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
options = tune.RunConfig(stop={"update": 4}, verbose=0)
space = {"level": tune.grid_search([3])}
(result,) = tune.Tuner(trial, param_space=space, run_config=options).fit()
print(json.dumps([result.error, result.metrics["update"], result.metrics["score"]]))
"""


def test_train_reports_to_a_tune_trial_which_stops_it(out):
    with ray_namespace() as space:
        (space.home / "tuning.py").write_text(TUNE)
        printed = space.run(sys.executable, "tuning.py", SMALL[1], out)
    assert "[null, 4, 3.0]" in printed and checkpoints.find(out).update == 4
