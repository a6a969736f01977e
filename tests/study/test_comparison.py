"""`forge.report DIR`, on runs whose metrics are made up so that the answers are known."""

import csv
import json

import pytest
from markdown_it import MarkdownIt

from forge import Config, UsageError, report
from forge.config.saved import save_config
from forge.runs import checkpoints
from forge.study import charts, tables
from forge.study.labels import labels
from forge.study.reporting import Report, stems

POLE, CAR = "gym:CartPole-v1", "gym:MountainCar-v0"


def write_run(folder, top, reached=20, **settings):
    """Its score rises evenly from 0, and is `top` from update 10 on."""
    saved = save_config(Config(**{"env": POLE, "updates": 20} | settings))
    checkpoints.save(folder, reached, {"config": saved}, {}, keep=2)
    with (folder / "metrics.jsonl").open("w") as file:
        for update in range(1, reached + 1):
            counters = {"update": update, "agent_steps": 100 * update, "env_steps": 50 * update}
            score = top * min(1, (update - 1) / 9)
            line = counters | {"seconds": update, "score": score}
            print(json.dumps(line | {"populations": {"red": {"kl": -score}}}), file=file)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for env, scale in (POLE, 1), (CAR, 10):
        for lr, tops in (0.1, [1, 2, 3, 10]), (0.2, [0, 1, 1, 2]):
            for seed, top in enumerate(tops):
                name = f"{env}-{lr}/{seed}"
                write_run(folder / name, scale * top, env=env, lr=lr, seed=seed, hidden=8 * scale)
    write_run(folder / "stump", 1000, reached=3, lr=0.1, seed=9, hidden=8)
    return folder


def texts(*names, metric=None, x="agent_steps"):
    return dict(Report(list(map(str, names)), metric, x).files(Config(), ticks=1, seed=0))


def rows(text):
    return list(csv.DictReader(text.splitlines()))


def test_a_folder_gives_the_known_statistics(folder, caplog):
    files = texts(folder, x="env_steps")
    assert "Left out, short of their budget: stump" in caplog.text
    summary = {(row["method"], row["env"]): row for row in rows(files["score-summary.csv"])}
    assert {cell: round(float(row["score IQM"]), 9) for cell, row in summary.items()} == {
        ("lr=0.1", POLE): 2.5,
        ("lr=0.2", POLE): 1,
        ("lr=0.1", CAR): 25,
        ("lr=0.2", CAR): 10,
        ("lr=0.1", "all, normalised"): 0.25,
        ("lr=0.2", "all, normalised"): 0.1,
    }
    first = summary["lr=0.1", POLE]
    assert [float(first[head]) for head in ("runs", "env_steps", "score mean")] == [4, 1000, 4]
    (pair,) = rows(files["score-improvement.csv"])
    assert (pair["method"], float(pair["probability"])) == ("lr=0.1", 13.5 / 16)

    pole, _, together = files["score-curves"].axes
    assert (pole.get_xlabel(), pole.get_ylabel()) == (
        "environment steps",
        "score (return per life)",
    )
    assert pole.lines[0].get_xydata()[-1].tolist() == [1000, 2.5]
    assert together.lines[0].get_ydata()[-1] == pytest.approx(0.25)

    run = json.loads(files["score-marl-eval.json"])["gym"]["MountainCar-v0"]["lr=0.1"]["run_4"]
    assert list(run) == [*(f"step_{step}" for step in range(1, 21)), "absolute_metrics"]
    assert run["step_20"] == {"step_count": 1000, "score": [100]}
    assert run["absolute_metrics"] == {"score": [100]}


def test_the_command_writes_every_format(folder, tmp_path):
    runs = [str(folder / f"{POLE}-0.1")]
    report.main([*runs, "--out", str(tmp_path), "--metric", "populations/red/kl", "--x", "Seconds"])
    starts = {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}
    for kind in ("curves", "aggregates", "profiles"):
        for suffix, start in starts.items():
            assert (tmp_path / f"populations-red-kl-{kind}.{suffix}").read_bytes().startswith(start)
    assert b"/Type3" not in (tmp_path / "curves.pdf").read_bytes()
    assert "| 20 | -2.5 [" in (tmp_path / "populations-red-kl-summary.md").read_text()
    assert "& $-$2.5 [" in (tmp_path / "populations-red-kl-summary.tex").read_text()


def test_what_would_mislead_is_named(tmp_path, caplog):
    write_run(tmp_path / "a", 1, lr=0.1)
    write_run(tmp_path / "twin", 1, lr=0.1)
    write_run(tmp_path / "brief", 1, lr=0.2, reached=10, updates=10)
    write_run(tmp_path / "alone", 1, lr=0.2, env=CAR)
    write_run(tmp_path / "torn", 1)
    (tmp_path / "torn/checkpoints/00000020/checkpoint.json").write_text("{")
    files = texts(tmp_path)
    for words in "share a seed", "unequal budgets", f"no run in {CAR}", "is damaged", "1 of each":
        assert words in caplog.text
    assert [row["score IQM low"] for row in rows(files["score-summary.csv"])] == ["1.0", "", ""]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--metric", "scroe"], "Did you mean 'score'"),
        (["--x", "frames"], "x must be one of"),
        (["--format", "png,jpg"], "format must be one of"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_is_written(folder, tmp_path, flags, message):
    with pytest.raises(UsageError, match=message):
        report.main([str(folder), "--out", str(tmp_path / "out"), *flags])
    assert not (tmp_path / "out").exists()


def test_labels_name_what_was_varied_and_not_the_defaults_that_follow():
    def named(*runs, axes=()):
        return labels([{"env": POLE, "algorithm": "ppo", **run} for run in runs], axes)

    assert named({"seed": 0, "steps": 1}, {"seed": 1, "steps": 2, "log": "wandb"}) == ["ppo"] * 2
    fitted = [{"envs": 2, "horizon": 128}, {"envs": 128, "horizon": 64}]
    tuned = [run | {"env": "lbf:5x5-2p-1f", "horizon": 25} for run in fitted]
    assert named(*fitted, *tuned, axes=["env", "envs"]) == ["envs=2", "envs=128"] * 2
    assert named(*fitted, {"envs": 2, "horizon": 8}, axes=["envs"])[2] == "envs=2, horizon=8"
    assert named({"steps": 1}, {"steps": 2}, axes=["steps"]) == ["steps=1", "steps=2"]
    assert named({"lr": 1}, {"lr": 2}, {"algorithm": "es", "lr": 3}) == [
        *("ppo, lr=1", "ppo, lr=2", "es")
    ]
    assert named({"env_kwargs": {"n": 1, "m": 0}}, {"env_kwargs": {"n": 2, "m": 0}}) == [
        *("env_kwargs.n=1", "env_kwargs.n=2")
    ]


NASTY = ["=1+1", "$\\x$ 50% a_b & #{c}", "[x](y) | *z* <b>", "_first\nsecond"]


def test_a_name_stays_text_in_every_table():
    table = tables.Table(["run", "score"], [[name, -1.5] for name in NASTY])
    cells = list(csv.reader(tables.as_csv(table).splitlines(keepends=True)))
    assert cells[1:] == [[name, "-1.5"] for name in ("'=1+1", *NASTY[1:])]

    parsed = MarkdownIt().enable("table").parse(tables.as_markdown(table))
    shown = [[(one.type, one.content) for one in cell.children] for cell in parsed if cell.children]
    assert shown[2::2] == [[("text", name.replace("\n", " "))] for name in NASTY]

    assert tables.as_latex(table).splitlines()[5:7] == [
        r"\$\textbackslash{}x\$ 50\% a\_b \& \#\{c\} & $-$1.5 \\",
        r"{[}x{]}(y) \textbar{} {*}z{*} \textless{}b\textgreater{} & $-$1.5 \\",
    ]


def test_a_name_stays_text_in_a_figure(tmp_path):
    for index, name in enumerate(NASTY):
        write_run(tmp_path / str(index), index, env_kwargs={"name": name})
    figure = texts(tmp_path)["score-curves"]
    figure.draw_without_rendering()  # mathematics would fail on \x
    assert figure.legends[0].texts[1].get_text() == charts.literal(f"env_kwargs.name={NASTY[1]}")


def test_runs_never_share_a_figures_name():
    names = ["$x$", "[x]", "x", "X", "x-2", "???", "a/b"]
    assert stems(names) == ["x-3", "x-4", "x", "X-2", "x-2-2", "run", "a-b"]
