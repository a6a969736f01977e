"""Repeat three findings of Neural MMO. Run it again to continue where it stopped."""

import json
import multiprocessing
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path

from experiments.reproduce.plan import MERGE_SIZES, Stage, Study, stages_of
from forge import cli
from forge.config import Setting
from forge.errors import UsageError

_FLAGS = {
    "steps": Setting(int, 20_000_000, "agent-steps that each arm trains for", low=1),
    "slots": Setting(int, 2048, "agents over all of an arm's worlds", low=max(MERGE_SIZES)),
    "seeds": Setting(int, 3, "seeds, finished one after another", low=1),
    "worlds": Setting(int, 8, "unseen maps in each measurement", low=2),
    "ticks": Setting(int, 1000, "ticks that each of them plays", low=1),
    "cores": Setting(int, None, "stages that run at once; the usable cores when not given", low=1),
    "out": Setting(str, "runs/reproduce", "folder for the runs, tables and figures"),
    "images": Setting(str, None, "also copy the figures there, such as docs/results/images"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("reproduce", __doc__)
    parser.prog = "python -m experiments.reproduce"
    for name, field in _FLAGS.items():
        parser.add_setting(name, field)
    arguments = parser.read(argv)
    budget = arguments.steps, arguments.slots, arguments.worlds, arguments.ticks
    study = Study(Path(arguments.out), *budget)
    _claim_folder(study)

    from experiments.reproduce import figures, report
    from forge.machine import usable_cores

    for seeds in _work(study, arguments.seeds, arguments.cores or usable_cores()):
        results = report.gather(study, seeds)
        (study.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
        (study.out / "tables.md").write_text(report.tables(results))
        for path in figures.draw(study, results):
            if arguments.images:
                Path(arguments.images).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, arguments.images)
        print(f"Wrote {study.out / 'tables.md'} with {len(seeds)} of {arguments.seeds} seeds.")
    return 0


def _claim_folder(study: Study) -> None:
    """Refuse to mix results of different budgets."""
    names = "steps", "slots", "worlds", "ticks"
    flags = " ".join(f"--{name} {getattr(study, name)}" for name in names)
    note = study.out / "flags.txt"
    if note.exists() and (saved := note.read_text().strip()) != flags:
        raise UsageError(f"{study.out} was started with {saved}. Use those, or another --out.")
    try:
        study.out.mkdir(parents=True, exist_ok=True)
        note.write_text(flags + "\n")
    except OSError as error:
        raise UsageError(f"Cannot write to {study.out}: {error}. Use another --out.") from None


def _work(study: Study, seeds: int, cores: int) -> Iterator[list[int]]:
    """Run the stages that have no result yet. Yields the finished seeds whenever they grow."""
    from experiments.reproduce.stages import perform

    def done(stages: Sequence[Stage]) -> bool:
        return all(study.result_file(stage).exists() for stage in stages)

    waiting = [stage for seed in range(seeds) for stage in stages_of(seed) if not done([stage])]
    running: dict[Future[None], Stage] = {}
    reported: list[int] = []
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        while True:
            for stage in [one for one in waiting if done(one.needs)][: cores - len(running)]:
                waiting.remove(stage)
                running[pool.submit(perform, study, stage)] = stage
            if (finished := [seed for seed in range(seeds) if done(stages_of(seed))]) != reported:
                yield (reported := finished)
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                print(f"Finished {running.pop(future)}.", flush=True)


if __name__ == "__main__":
    cli.run(main)
