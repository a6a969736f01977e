"""A search through Optuna: its TPE sampler picks settings, and its median rule stops poor ones."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from forge.display.text import one_line
from forge.errors import UsageError, require
from forge.study.sweeping.axes import as_range
from forge.study.sweeping.folder import JOURNAL, mend_journal
from forge.study.sweeping.grid import refuse_too_many
from forge.study.sweeping.planner import FAILED, FINISHED, PRUNED, Planner, Run, Settings
from forge.study.sweeping.worker import STAGES

STUDY = "sweep"
_FIRST_JUDGED_STAGE = 2
_UNPRUNED_TRIALS = 4


@dataclass
class _Trial:
    """One choice of settings. Its seeds train in turn, and its value is their mean."""

    handle: Any
    runs: list[Run]
    reported: int


class Search:
    """A plan, as `Grid` is. Making one checks each choice, and both ends of each range."""

    def __init__(
        self,
        planner: Planner,
        axes: Mapping[str, Sequence[str]],
        seeds: Sequence[int],
        trials: int,
        minimize: bool,
    ) -> None:
        self._optuna = require("optuna", "optuna")
        self._planner, self._seeds, self._trials = planner, seeds, trials
        # The algorithm is chosen first, as it decides which other settings there are.
        self._axes = dict(sorted(axes.items(), key=lambda axis: axis[0] != "algorithm"))
        self.size = trials * len(seeds)
        refuse_too_many(self.size)
        self._check_corners()
        self.record: dict[str, Any] = {
            "axes": sorted(axes),
            "search": {name: list(values) for name, values in axes.items()},
            "seeds": list(seeds),
            "direction": "minimize" if minimize else "maximize",
        }
        self.runs: list[Run] = []
        self._queue: list[Run] = []
        self._trial_of: dict[Run, _Trial] = {}

    def open(self) -> int:
        mend_journal(self._planner.folder)
        try:
            return self._read_journal()
        except UsageError:
            raise
        except (ValueError, LookupError, TypeError, AssertionError, RuntimeError) as error:
            raise self._foreign_journal(repr(error)) from None

    def _foreign_journal(self, why: str) -> UsageError:
        file = self._planner.folder / JOURNAL
        return UsageError(one_line(f"{file} is not this search's: {why}. Choose another --out."))

    def _read_journal(self) -> int:
        optuna, metric = self._optuna, self._planner.metric
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        journal = optuna.storages.journal.JournalFileBackend(str(self._planner.folder / JOURNAL))
        storage = optuna.storages.JournalStorage(journal)
        self._study = study = optuna.create_study(
            storage=storage,
            study_name=STUDY,
            direction=self.record["direction"],
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS),
            load_if_exists=True,
        )
        earlier = study.trials
        if any(one.intermediate_values for one in earlier) and study.user_attrs["metric"] != metric:
            raise UsageError(
                f"This search has judged by {one_line(study.user_attrs['metric'])} so far. "
                "Keep that --metric, or choose another --out."
            )
        study.set_user_attr("metric", metric)
        # With the first launch's seed, a later one would draw the same settings again.
        seed = (self._seeds[0] + len(earlier)) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        self._unasked = max(0, self._trials - len(earlier))
        study_id = storage.get_study_id_from_name(STUDY)
        for past in earlier:
            if past.state.is_finished():
                self._recall(past)
            else:
                trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, past.number)
                self._begin(optuna.Trial(study, trial_id), max(past.intermediate_values, default=0))
        return len(self._queue) + self._unasked

    def next_run(self) -> Run | None:
        while self._unasked and not self._queue:
            self._unasked -= 1
            self._begin(self._study.ask(), reported=0)
        return self._queue.pop(0) if self._queue else None

    def gives_up(self, run: Run) -> bool:
        trial = self._trial_of[run]
        before = trial.runs.index(run)
        first = max(trial.reported + 1, before * STAGES + _FIRST_JUDGED_STAGE)
        stages = range(first, before * STAGES + int(run.progress * STAGES) + 1)
        values = [one.value for one in trial.runs[: before + 1] if one.value is not None]
        if not stages or run.value is None:
            return False
        for trial.reported in stages:
            trial.handle.report(statistics.fmean(values), trial.reported)
        return run.progress < 1 and trial.handle.should_prune()

    def ended(self, run: Run) -> None:
        trial, states = self._trial_of[run], self._optuna.trial.TrialState
        if run.status == FINISHED:
            return self._go_on(trial)
        self._study.tell(trial.handle, state=states.PRUNED if run.status == PRUNED else states.FAIL)
        for unstarted in trial.runs[trial.runs.index(run) + 1 :]:
            self.runs.remove(unstarted)
            self.size -= 1

    def _begin(self, handle: Any, reported: int) -> None:
        trial = _Trial(handle, self._runs_of(handle), reported)
        self.runs += trial.runs
        self._trial_of |= dict.fromkeys(trial.runs, trial)
        self._go_on(trial)

    def _go_on(self, trial: _Trial) -> None:
        """Queue the trial's next seed, or end it."""
        values = [run.value for run in trial.runs if run.value is not None]
        if unfinished := [run for run in trial.runs if run.status != FINISHED]:
            self._queue.append(unfinished[0])
        elif len(values) == len(trial.runs):
            self._study.tell(trial.handle, statistics.fmean(values))
        else:
            self._study.tell(trial.handle, state=self._optuna.trial.TrialState.FAIL)

    def _recall(self, past: Any) -> None:
        runs = self._runs_of(past)
        started = [run for run in runs if run.folder.exists()]
        for run in started:
            if run.status != FINISHED:
                run.status = PRUNED if past.state.name == "PRUNED" else FAILED
        self.runs += started
        self.size -= len(runs) - len(started)

    def _runs_of(self, handle: Any) -> list[Run]:
        """A trial that has its settings already suggests the same again."""
        typed: Settings = {}
        for name, values in self._axes.items():
            if name.partition(".")[0] not in self._planner.known(typed):
                continue
            if (bounds := as_range(values)) is None:
                typed[name] = handle.suggest_categorical(name, values)
                if typed[name] not in values:  # it could name code
                    raise self._foreign_journal(f"it has {name}={typed[name]}")
                continue
            low, high = (self._planner.read(typed | {name: end})[name] for end in bounds[:2])
            whole = isinstance(low, int) and isinstance(high, int)
            suggest = handle.suggest_int if whole else handle.suggest_float
            typed[name] = suggest(name, low, high, log=bounds.log)
        settings, name = self._planner.read(typed), f"trial={handle.number:03d}"
        return [
            self._planner.run(f"{name},seed={seed}", settings, seed, may_grow=False)
            for seed in self._seeds
        ]

    def _check_corners(self) -> None:
        ranges = {name: as_range(values) for name, values in self._axes.items()}
        ends = {name: one[:2] if one else self._axes[name] for name, one in ranges.items()}
        first = {name: values[0] for name, values in ends.items()}
        for choice in [{"algorithm": one} for one in ends.get("algorithm", ())] or [{}]:
            for name, values in ends.items():
                corners = [self._planner.read(first | choice | {name: one}) for one in values]
                if (bounds := ranges[name]) and name in corners[0]:
                    _refuse_bad_range(name, corners[0][name], corners[1][name], bounds.log)
                for corner in corners:
                    self._planner.check(corner)


def _refuse_bad_range(name: str, low: Any, high: Any, log: bool) -> None:
    if {type(low), type(high)} - {int, float} or not low < high:
        raise UsageError(f"The range of {name} must go from a number to a higher one.")
    if log and low <= 0:
        raise UsageError(f"The range of {name} is logarithmic, so it must start above 0.")
