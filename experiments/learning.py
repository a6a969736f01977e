"""Lifetime on unseen maps after minutes of training, against the baselines; and memory."""

import configs
import projekt
from experiments.common import evaluate, fresh, run_parts, show
from forge import Config, Native
from forge.runs.metrics import read_metrics


def lifetimes(name: str, config: Config, marks: tuple[int, ...]) -> None:
    """Train one run, and evaluate the checkpoints that it had at each mark, in seconds."""
    updates, seconds = {}, 0.0
    with Native(config.replace(run_dir=fresh(name), keep_checkpoints=99)) as smith:
        for mark in marks:
            while seconds < mark:
                metrics = smith.run()
                seconds = metrics["seconds"]
            smith.save()
            updates[mark] = metrics["update"]
    found = {
        f"after {mark} s": evaluate(f"{smith.run_dir}:{update}")["lifetime"]
        for mark, update in updates.items()
    }
    lines = read_metrics(smith.run_dir)
    memory = {line["update"]: line["memory_mb"] for line in lines if "memory_mb" in line}
    show(
        name,
        **found,
        steps_per_s=metrics["agent_steps"] / seconds,
        updates=len(lines),
        peak_mb=max(memory.values()),
    )


def baselines() -> None:
    for flags in (), ("--combat",):
        show(
            f"baselines {flags}",
            **{name: evaluate(name, *flags)["lifetime"] for name in ("random", "forager")},
        )


def default() -> None:
    for seed in range(3):
        lifetimes(f"default-{seed}", Config(seed=seed), (180,))


if __name__ == "__main__":
    parts = {
        "baselines": baselines,
        "default": default,
        "chaos": lambda: lifetimes("chaos", configs.Chaos(), (60,)),
        "projekt": lambda: lifetimes("projekt", projekt.Attentive(), (60,)),
        "original": lambda: lifetimes("original", configs.Original(), (60,)),
    }
    run_parts(__doc__, parts)
