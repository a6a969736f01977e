"""The training runner. Every topology goes through this one loop."""

import contextlib
import logging
import time
import traceback
from pathlib import Path
from typing import Any

import torch

from forge.cluster import Lost, runtime
from forge.config import Config
from forge.envs.base import Env
from forge.errors import UsageError
from forge.learn.tally import add_up
from forge.runs.dashboard import Dashboard
from forge.trinity import placement
from forge.trinity.archivist import Archivist
from forge.trinity.budget import progress
from forge.trinity.cast import Cast
from forge.trinity.charter import Charter, Plot
from forge.trinity.evaluation import evaluate
from forge.trinity.fleet import Fleet
from forge.trinity.guests import with_guests
from forge.trinity.messages import Report, add_reports
from forge.trinity.pantheon import Pantheon
from forge.trinity.players import groups_of
from forge.trinity.rapid import LearningGod
from forge.trinity.realm import NativeRealm
from forge.trinity.resume import Resume
from forge.trinity.scoreboard import Scoreboard
from forge.trinity.smith import CLEAR_EVERY, Blacksmith, as_config
from forge.trinity.trinity import Trinity, trinity_of

LONGEST_WHOLE_LIFE = 1000
PICTURES_EVERY = 256

log = logging.getLogger(__name__)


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
        if self.config.algorithm == "lives":
            cap = self.config.max_life or LONGEST_WHOLE_LIFE
            self.config = self.config.replace(epochs=1, minibatches=1, gae_lambda=1, max_life=cap)
        self._seconds = self._seconds_at_launch = 0.0
        self._restarts = 0
        self._mid_update = False
        with self._starting() as probe:
            self._gather_cast(probe, resume)
            resolved = self._place(probe)
            self._archivist = Archivist(self._cast, self._source.name, resume)
            self._owned.callback(self._archivist.close)
            self.run_dir: Path = self._archivist.path
            self._found_realms(resolved, probe, resume)
            self._archivist.begin(resolved, self.pantheon.updates, self.pantheon.agent_steps)
            self._save_if_needed()

    def run(self) -> dict[str, Any]:
        """One update. Gives its metrics, which also go to the run folder."""
        self._check_open()
        self._mid_update, started = True, time.perf_counter()
        steps_before = self.pantheon.agent_steps

        report = self._collect()
        for round in self.pantheon._rounds(report):
            self.pantheon._apply(self._total("learn", round, add=add_up) or {})
        selected = self.pantheon._conclude(report)
        report = add_reports([report, self._broadcast()])

        metrics = selected | self._measure(report)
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
        self._fleet.step("tick")

    def call_envs(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method on every environment, between updates, and list the results."""
        self._check_open()
        answers = self._fleet.step("call_envs", method, args, kwargs)
        return [result for results in answers.values() for result in results]

    def evaluate(self, seed: int = 0, ticks: int | None = None) -> dict[str, Any]:
        """Score the current weights on unseen seeds. Training goes on as if it had not happened."""
        cast = self._cast.frozen(self.pantheon._export())
        return evaluate(cast, seed, ticks or self.config.eval_ticks, source=self._source)

    def save(self) -> None:
        """Write a checkpoint now."""
        self._check_open()
        parts, inexact = self._driver_parts(), None
        if self._mid_update:
            inexact = "it was saved during an update, without the worlds"
        else:
            parts["realms"] = [
                s for states in self._fleet.gather("get_state") for s in states or []
            ]
            inexact = self._never_exact
            if inexact is None and len(parts["realms"]) < self._realms:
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
        return self._fleet.local[0].god, [player.name for player in self._playing.players]

    # One update

    def _collect(self) -> Report:
        """Have every realm play. If none gets through, try again with replacements."""
        while True:
            if self._signals.received is not None and not self._fleet.living:
                raise Lost("The signal has taken the workers too.")
            if self._fleet.failures:
                self._broadcast()
            report = self._total("collect", add=add_reports) or Report()
            self._count_restarts(report.failures)
            if report.tally:
                return report

    def _broadcast(self) -> Report:
        """Replace failed realms, and give every Sword the Pantheon's weights."""
        if self._signals.received is None:
            self._count_restarts(list(self._fleet.failures.values()))
            self._fleet.replace_failed()
        return self._total("load", self.pantheon._broadcast(), add=add_reports) or Report()

    def _total(self, method: str, *args: Any, add: Any) -> Any:
        return self._fleet.total(method, *args, add=add, fan_in=self.config.fan_in, tolerate=True)

    def _count_restarts(self, failures: list[BaseException]) -> None:
        for failure in failures:
            if self._restarts >= self.config.max_restarts:
                log.error(
                    f"A realm failed after {self._restarts} restarts (max_restarts). Stopping."
                )
                raise failure
            self._restarts += 1
            cause = traceback.format_exception_only(failure)[0].strip()
            log.warning(f"Replacing a realm (restart {self._restarts}). {cause}")

    @runtime
    def _measure(self, report: Report) -> dict[str, Any]:
        updates, every = self.pantheon.updates, self.config.eval_every
        report.figures |= self.pantheon._take_figures("pantheon") | self._take_figures("blacksmith")
        metrics = {"restarts": self._restarts, **self._scoreboard.metrics(report)}
        if every and updates % every == 0:
            result = self.evaluate()
            metrics |= {f"eval/{name}": result[name] for name in ("score", "lifetime", "return")}
        if updates % CLEAR_EVERY == 0:
            metrics |= self.clear_buffers()
        return metrics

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
        if self._archivist.saved_update != self.pantheon.updates:
            self.save()

    def _driver_parts(self) -> dict[str, Any]:
        trainer = {
            "pantheon": self.pantheon._get_state(),
            "window": list(self._scoreboard.window),
            "seconds": self._seconds,
        }
        return {"model": self.pantheon._export(), "trainer": trainer}

    # Starting

    def _gather_cast(self, probe: Env, resume: Resume | None) -> None:
        config = self.config
        if config.critic == "joint":
            placement.refuse_oversized_critic(config, probe, self._resources()[1])
        trinity = trinity_of(config)
        self._roles = trinity._role("god"), trinity._role("sword")
        self._cast = cast = Cast.new(config, probe)
        if not any(player.learns for player in cast.players):
            raise UsageError("Every population is frozen or scripted. Leave one to learn.")
        if resume is None:
            cast.take_initial_weights()
        else:
            resume.restore_models(cast)
        self._playing = cast = with_guests(cast, probe)
        self.pantheon: Pantheon = trinity._role("pantheon")(config, cast.players)
        self._scoreboard = Scoreboard(config, cast.players)
        if resume is not None:
            trainer = resume.checkpoint.read("trainer")
            self.pantheon._set_state(trainer["pantheon"])
            window = (
                tally for tally in trainer["window"] if len(tally["steps"]) == len(cast.players)
            )
            self._scoreboard.window.extend(window)
            self._seconds = self._seconds_at_launch = trainer["seconds"]

    def _place(self, probe: Env) -> Config:
        """The config with its realms, device and precision decided."""
        config, models = self.config, list(self.pantheon._models.values())
        data_bytes = placement.data_bytes(config, probe, models)
        self._realms = placement.count_realms(config, data_bytes, *self._resources())
        gpus = self._cluster.gpus if config.ray == "remote" else torch.cuda.device_count()
        device = placement.choose_device(config, models, gpus)
        precision = placement.choose_precision(config, device)
        return config.replace(realms=self._realms, device=device, precision=precision)

    def _found_realms(self, config: Config, probe: Env, resume: Resume | None) -> None:
        players, roles = self._playing.players, self._roles
        self._cluster.require(placement.workers(config, self._realms))
        groups = groups_of(players, probe)
        charter = Charter(
            config, self._source, self._cluster, players, self._playing.seats, groups, *roles
        )
        plots = Plot(0, config.envs, self.pantheon.updates).split(self._realms)
        self._never_exact = None
        if placement.learns_apart(config):
            shares = [plots[index :: config.gods] for index in range(config.gods)]
            card = min(1, self._cluster.gpus / config.gods) if placement.gpu_share(config) else 0
            self._fleet = Fleet(LearningGod, charter, shares, patience=3, gpus=card)
            self._never_exact = "the rollouts that were under way are not saved"
        else:
            gpus = 0 if config.topology == "sharded" else placement.gpu_share(config)
            self._fleet = Fleet(NativeRealm, charter, [[plot] for plot in plots], gpus=gpus)
        if not probe.can_save:
            self._never_exact = f"'{self._source.name}' has no get_state and set_state"
        self._fleet.step("load", self.pantheon._broadcast())
        if resume is not None:
            resume.restore_realms(self._fleet, self._realms)
