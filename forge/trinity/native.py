"""The training runner. Every topology goes through this one loop."""

import contextlib
import time
from pathlib import Path
from typing import Any

from forge.cluster import Lost, generators, runtime
from forge.config import Config
from forge.learn.tally import add_up
from forge.runs.dashboard import Dashboard
from forge.trinity.archivist import Archivist
from forge.trinity.budget import progress
from forge.trinity.evaluation import evaluate
from forge.trinity.launch import Launch
from forge.trinity.messages import Report, add_reports
from forge.trinity.restarts import Restarts
from forge.trinity.resume import Resume
from forge.trinity.scoreboard import Scoreboard
from forge.trinity.seeds import mix
from forge.trinity.smith import CLEAR_EVERY, Blacksmith, as_config
from forge.trinity.trinity import Trinity

PICTURES_EVERY = 256
_PANTHEON_STREAM = 2**31
"""Parts its seeds from those that are mixed with a world's or a player's index."""


class Native(Blacksmith):
    """Trains a config's populations. `pantheon` holds the weights, `run_dir` is the folder."""

    def __init__(
        self,
        config: Config | type[Config] | None = None,
        trinity: Trinity | type[Trinity] | None = None,
    ) -> None:
        given = as_config(config)
        if trinity is not None:
            given.trinity = trinity
        resume = Resume.asked_for(given)
        super().__init__(given if resume is None else resume.config)
        self._seconds = self._seconds_at_launch = 0.0
        self._restarts = Restarts(self.config.max_restarts)
        self._mid_update = False
        with self._starting() as probe:
            gpus = self._cluster.gpus if self.config.ray == "remote" else None
            self._launch = launch = Launch(self.config, probe, resume, *self._resources(), gpus)
            self.pantheon = pantheon = launch.pantheon
            self._scoreboard = Scoreboard(self.config, launch.playing.players)
            if resume is not None:
                trainer = resume.checkpoint.read("trainer")
                pantheon._set_state(trainer["pantheon"])
                self._scoreboard.set_window(trainer["window"])
                self._seconds = self._seconds_at_launch = trainer["seconds"]
                self._set_own(trainer)
            self._archivist = Archivist(launch.cast, self._source.name, resume)
            self._owned.callback(self._archivist.close)
            self.run_dir: Path = self._archivist.path

            self._fleet = launch.found(self._source, self._cluster)
            self._fleet.step("load", pantheon._broadcast())
            if resume is not None:
                resume.restore_realms(self._fleet, launch.realms)
            self._archivist.begin(launch.config, pantheon.updates, pantheon.agent_steps)
            self._save_if_needed()

    def run(self) -> dict[str, Any]:
        """One update. Gives its metrics, which also go to the run folder."""
        self._check_open()
        self._mid_update, started = True, time.perf_counter()
        steps_before = self.pantheon.agent_steps

        # A Pantheon that draws from the global generators must resume exactly too.
        with generators.seeded(mix(self.config.seed, self.pantheon.updates, _PANTHEON_STREAM)):
            while (report := self._play_and_learn()) is None:
                if self._signals.received is not None:
                    raise Lost("The signal has taken the workers too.")
            metrics = self.pantheon._conclude(report)
        try:
            report = add_reports([report, self._broadcast()])
            metrics |= self._upkeep()
        finally:  # the update counts by now, so it gets its line even if the run stops here
            metrics |= self._measure(report)
            seconds = time.perf_counter() - started
            self._seconds += seconds
            metrics = {
                "update": self.pantheon.updates,
                "agent_steps": self.pantheon.agent_steps,
                "seconds": self._seconds,
                "agent_steps_per_s": (self.pantheon.agent_steps - steps_before) / seconds,
                **metrics,
            }
            self._record(metrics)
        return metrics

    def train(self, show: bool = False) -> dict[str, Any]:
        """Run to the budget, save, and give the last metrics. `show` draws the dashboard.

        After Ctrl-C or SIGTERM it finishes the update, saves, and raises KeyboardInterrupt or
        SystemExit(143).
        """
        metrics: dict[str, Any] = {}
        with self._signals.deferred(), contextlib.ExitStack() as stack:
            dashboard = stack.enter_context(Dashboard(self.run_dir.name)) if show else None
            first, started = self._progress(), time.monotonic()
            try:
                while self._progress() < 1 and self._signals.received is None:
                    metrics = self.run()
                    if dashboard is not None:
                        done, spent = min(1, self._progress()), time.monotonic() - started
                        dashboard.show(metrics, done, spent * (1 - done) / max(done - first, 1e-9))
            except Lost:
                if self._signals.received is None:
                    raise
            self._save_if_needed()
        return metrics

    def step(self) -> None:
        """One tick in every realm, with no learning."""
        self._check_open()
        if self.pantheon._edited:
            self._archivist.saved_update = None
            self._broadcast()
        self._fleet.step("tick")

    def call_envs(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method on every environment, between updates, and list the results.

        A replaced realm gets the last call of each method again.
        """
        self._check_open()
        return self._fleet.call_envs(method, args, kwargs)

    def evaluate(self, seed: int = 0, ticks: int | None = None) -> dict[str, Any]:
        """Score the current weights on unseen seeds. Training goes on as if it had not happened."""
        cast = self._launch.cast.with_models(self.pantheon._export())
        return evaluate(cast, seed, ticks or self.config.eval_ticks, source=self._source)

    def save(self) -> None:
        """Write a checkpoint now."""
        self._check_open()
        parts, inexact = self._driver_parts(), None
        if self._mid_update:
            inexact = "it was saved during an update, without the worlds"
        else:
            parts["realms"] = self._fleet.saved_states()
            inexact = self._launch.never_exact
            if inexact is None and len(parts["realms"]) < self._launch.realms:
                inexact = "workers were lost, and their worlds with them"
        self._archivist.save(self.pantheon.updates, parts, inexact)

    def clear_buffers(self) -> dict[str, float]:
        self._fleet.gather("clear")
        return super().clear_buffers()

    def close(self) -> None:
        """Save what is new, then stop the workers."""
        try:
            if not self._closed:
                self._save_if_needed()
                if not self._mid_update and self._signals.received is None:
                    self._fleet.gather("close")
        finally:
            super().close()

    def _watched(self) -> tuple[Any, list[str]]:
        return self._fleet.local[0].god, [player.name for player in self._launch.playing.players]

    # One update

    def _play_and_learn(self) -> Report | None:
        """Gives None if no realm got through, so that it is tried again with replacements."""
        if self._fleet.failures or self.pantheon._edited:
            self._broadcast()
        report = self._total("collect", add=add_reports) or Report()
        self._restarts.allow(report.failures)
        if not report.tally:
            return None
        for round in self.pantheon._rounds(report):
            if (gradients := self._total("learn", round, add=add_up)) is None:
                return None
            self.pantheon._apply(gradients)
        return report

    def _broadcast(self) -> Report:
        """Replace failed realms, and give every Sword the Pantheon's weights."""
        if self._signals.received is None:
            self._restarts.allow(list(self._fleet.failures.values()))
            self._fleet.replace_failed()
        return self._total("load", self.pantheon._broadcast(), add=add_reports) or Report()

    def _total(self, method: str, *args: Any, add: Any) -> Any:
        return self._fleet.total(method, *args, add=add, fan_in=self.config.fan_in, tolerate=True)

    @runtime
    def _upkeep(self) -> dict[str, Any]:
        """Evaluate and clear the buffers, when they are due."""
        updates, every, metrics = self.pantheon.updates, self.config.eval_every, {}
        if every and updates % every == 0:
            result = self.evaluate()
            metrics = {f"eval/{name}": result[name] for name in ("score", "lifetime", "return")}
        return metrics | (self.clear_buffers() if updates % CLEAR_EVERY == 0 else {})

    @runtime
    def _measure(self, report: Report) -> dict[str, Any]:
        report.figures |= self.pantheon._take_figures("pantheon") | self._take_figures("blacksmith")
        return {"restarts": self._restarts.count, **self._scoreboard.metrics(report)}

    @runtime
    def _record(self, metrics: dict[str, Any]) -> None:
        assert self._archivist.metrics is not None
        self._archivist.metrics.write(metrics)
        self._mid_update = False
        if self.config.eval_every or self._scoreboard.settled:
            score = metrics.get("eval/score" if self.config.eval_every else "score")
            self._archivist.offer_best(self.pantheon.updates, score, self._driver_parts)
        if self.config.built_in and self.pantheon.updates % PICTURES_EVERY == CLEAR_EVERY:
            for pictures in self._fleet.gather("pictures", to=[0])[:1]:
                for tag, pixels in (pictures or {}).items():
                    self._archivist.metrics.image(tag, pixels, self.pantheon.agent_steps)
        if self._archivist.checkpoint_due:
            self.save()

    def _progress(self) -> float:
        spent = {"steps": self.pantheon.agent_steps, "updates": self.pantheon.updates}
        return progress(self.config, seconds=self._seconds - self._seconds_at_launch, **spent)

    def _save_if_needed(self) -> None:
        # Half an update is not worth the exact checkpoint that it would replace.
        edited = self.pantheon._edited and not self._mid_update
        if self._archivist.saved_update != self.pantheon.updates or edited:
            self.save()

    def _driver_parts(self) -> dict[str, Any]:
        trainer = {
            "pantheon": self.pantheon._get_state(),
            "window": list(self._scoreboard.window),
            "seconds": self._seconds,
            **self._get_own(),
        }
        return {"model": self.pantheon._export(), "trainer": trainer}
