"""The training runner. Every algorithm and topology goes through this one loop."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from forge import generators
from forge.cluster import Lost, runtime
from forge.config import Config, Setting, preset_of, progress
from forge.config.scores import is_of_episodes
from forge.kernels import compiling
from forge.play.evaluation import evaluate
from forge.play.lineup import read_as_initial_run
from forge.play.own_act import acting_state, with_acting_state
from forge.runs.dashboard import Dashboard, in_notebook
from forge.runs.loggers import Callback
from forge.runs.metrics import read_metrics, shown
from forge.seeds import mix
from forge.training.blacksmith import CLEAR_EVERY, Blacksmith, as_config, refuse_closed
from forge.training.realm_pool import AllFailed
from forge.training.resume import Resume
from forge.training.run_writer import RunWriter
from forge.training.scoreboard import Scoreboard
from forge.training.setup import RunSetup
from forge.trinity.messages import Report, add_reports
from forge.trinity.realm import Realm
from forge.trinity.role import own_state, set_own_state, take_figures
from forge.trinity.trinity import Trinity

Metrics = dict[str, Any]

FIRST_PICTURES, PICTURES_EVERY, EVAL_EPISODES = 32, 256, 32
_COUNT = Setting(int, None, "", low=1)
_PANTHEON_STREAM = 2**31
"""Sets the Pantheon's seeds apart from those that are mixed with a world's or a player's index."""

log = logging.getLogger(__name__)


def supervised(run: Callable[["Native"], Metrics]) -> Callable[["Native"], Metrics]:
    """Clock an update, seed it, and try it again with new realms if none got through."""

    @functools.wraps(run)
    def attempts(self: "Native") -> Metrics:
        signals = refuse_closed(self).signals
        signals.forget_old()
        self._mid_update, self._update_began = True, time.perf_counter()
        self._steps_before = self.pantheon.agent_steps
        compiling.take_seconds()
        # A Pantheon that draws from the global generators must resume exactly too.
        with generators.seeded(mix(self.config.seed, self.pantheon.updates, _PANTHEON_STREAM)):
            while True:
                if self.realms.failures or self.pantheon.weights_edited:
                    self.broadcast_weights()
                with contextlib.suppress(AllFailed):
                    return run(self)
                if signals.received is not None:
                    raise Lost("The signal has taken the workers too.")

    return attempts


class Native(Blacksmith):
    """The trainer. Use it in a `with` block.

    `pantheon` holds the weights and counters, and `run_dir` is the run's folder.
    """

    for_subclasses = "run", "train", "step", "call_envs", "evaluate", "save", "pantheon", "run_dir"

    def __init__(
        self,
        config: Config | type[Config] | None = None,
        trinity: Trinity | type[Trinity] | None = None,
    ) -> None:
        given = as_config(config)
        if trinity is not None:
            given.trinity = trinity
        resume = Resume.asked_for(given)
        super().__init__(read_as_initial_run(given) if resume is None else resume.config)
        self._seconds = self._seconds_at_launch = self._update_began = 0.0
        self._mid_update, self._steps_before, self._noted_calls = False, 0, False
        resources = self.resources
        with contextlib.ExitStack() as start:
            with resume.blaming_another_environment() if resume else contextlib.nullcontext():
                probe = start.enter_context(resources.starting())
                self._setup = setup = RunSetup(probe, resume, resources)
            self.config = setup.lineup.config
            self.pantheon = pantheon = setup.pantheon
            self._scoreboard = Scoreboard(setup.config, setup.playing.players, probe.side_names)
            self._acting_state = acting_state(setup.lineup.players) if resume else None
            if resume is not None:
                self._restore_driver(resume.trainer(setup.lineup, probe.side_names))
            writer = RunWriter(setup.lineup, resources.source.name, resume)
            self._writer = resources.enter_context(contextlib.closing(writer))
            self.run_dir: Path = writer.path
            setup.playing.store_partners(writer.path)

            resources.close_probe()
            self.realms = setup.start_realms(resources)
            self.realms.call(Realm.load, pantheon.make_broadcast())
            if resume is not None:
                resume.restore_realms(self.realms, setup.realms)
            writer.begin(setup.config, pantheon.updates, pantheon.agent_steps)
            self._save_if_needed()

    @supervised
    def run(self) -> Metrics:
        """Train for one update, and give its metrics, which also go to the run folder."""
        pantheon, realms = self.pantheon, self.realms
        report = realms.collect()
        for round in pantheon.plan_rounds(report):
            gradients = realms.summed_gradients(round)
            pantheon.checked_step(gradients)
        selection = pantheon.end_update(report)
        with self.recording_update(report, selection) as metrics:
            self.broadcast_weights(report)
            metrics |= self.evaluate_if_due()
            if pantheon.updates % CLEAR_EVERY == 0:
                metrics |= self.clear_buffers()
        return metrics

    def train(self, show: bool | None = None, callback: Callback | None = None) -> Metrics:
        """Run to the budget, save, and give the last metrics. `show` draws the dashboard.

        By default only a notebook shows it. `callback` gets each update's metrics. After Ctrl-C or
        SIGTERM it finishes the update, saves, and raises KeyboardInterrupt or SystemExit(143).
        """
        metrics: Metrics = {}
        signals, show = self.resources.signals, in_notebook() if show is None else show
        with signals.deferred(), contextlib.ExitStack() as stack:
            stack.enter_context(self._writer.loggers.calling(callback))
            dashboard = stack.enter_context(Dashboard(self.run_dir.name)) if show else None
            first, started = self._progress(), self._seconds  # which leave compiling out
            try:
                while self._progress() < 1 and signals.received is None:
                    metrics = self.run()
                    if dashboard is not None:
                        done, spent = min(1, self._progress()), self._seconds - started
                        left = spent * (1 - done) / max(done - first, 1e-9)
                        dashboard.show(shown(metrics), done, left)
            except Lost:
                if signals.received is None:
                    raise
            self._save_if_needed()
        return metrics or next(reversed(read_metrics(self.run_dir)), {})

    def step(self) -> None:
        """One tick in every realm, with no learning."""
        refuse_closed(self)
        if self.pantheon.weights_edited:
            self._writer.saved_update = None
            self.broadcast_weights()
        self.realms.call(Realm.tick)

    def call_envs(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method on every environment, between updates, and list the results.

        A replaced realm gets the last call of each method again, for each set of keywords.
        """
        refuse_closed(self)
        return self.realms.call_envs(method, args, kwargs)

    def evaluate(
        self,
        seed: int = 0,
        ticks: int | None = None,
        *,
        episodes: int | None = None,
        deterministic: bool | None = None,
        curriculum: bool | None = None,
    ) -> Metrics:
        """Score the current weights on unseen seeds. Training goes on as if it had not happened.

        The keywords default to the config's `eval_` settings. With `curriculum`, it repeats
        `call_envs` on its worlds.
        """
        if ticks is None and episodes is None:
            ticks, episodes = self.config.eval_ticks, self.config.eval_episodes
        if deterministic is None:
            deterministic = self.config.eval_deterministic
        calls = list(self.realms.last_env_calls.values())
        if curriculum is None:
            curriculum = self.config.eval_curriculum
        if calls and curriculum is None and not self._noted_calls:
            self._noted_calls = True
            log.warning(
                "Evaluation plays the environment as it is configured, without the calls of "
                "call_envs. To choose, set eval_curriculum, or use evaluate(curriculum=...)."
            )
        lineup = self._setup.lineup.with_models(self._saved_models())
        return evaluate(
            self._setup.playing.with_partners(lineup),
            seed,
            ticks=_COUNT.read("ticks", ticks),
            episodes=_COUNT.read("episodes", episodes),
            deterministic=deterministic,
            source=self.resources.source,
            calls=calls if curriculum else (),
            at_least=EVAL_EPISODES,
            warns=False,  # the scoreboard does, once
        )

    def save(self) -> None:
        """Write a checkpoint now."""
        refuse_closed(self)
        parts, inexact = self._all_parts(), self._setup.never_exact
        if self._mid_update:
            inexact = "it was saved during an update, without the worlds"
        elif inexact is None and len(parts["realms"]) < self._setup.realms:
            inexact = "workers were lost, and their worlds with them"
        self._writer.save(self.pantheon.updates, parts, inexact)
        self.run_dir = self._writer.path

    def clear_buffers(self) -> dict[str, float]:
        self.realms.call(Realm.clear, tolerate=True)
        return super().clear_buffers()

    def close(self) -> None:
        """Save what is new, then stop the workers."""
        try:
            if not self.resources.closed:
                self._writer.broken_off = self._mid_update
                self._save_if_needed()
                if not self._mid_update and self.resources.signals.received is None:
                    self.realms.call(Realm.close, tolerate=True)
        finally:
            super().close()

    def viewer_source(self) -> tuple[Any, list[str]]:
        return self.realms.local[0].god, [player.name for player in self._setup.playing.players]

    def viewer_note(self) -> str:
        return (
            f"Training on {self.resources.source.name}, world 1 of {self.config.envs:,}\n"
            f"Update {self.pantheon.updates:,} after {self.pantheon.agent_steps:,} agent-steps\n"
            f"{min(1, self._progress()):.0%} of the budget spent"
        )

    # The parts of an update

    def broadcast_weights(self, report: Report | None = None) -> None:
        """Replace failed realms, and give every Sword the weights. `report` gets their figures."""
        if self.resources.signals.received is None:
            self.realms.restart_failed()
        loaded = self.realms.load(self.pantheon.make_broadcast())
        if report is not None:
            both = add_reports([report, loaded])
            report.figures, report.compiling = both.figures, both.compiling
            if both.acting_state is not None:
                self._acting_state = both.acting_state

    @runtime
    def evaluate_if_due(self) -> Metrics:
        if not self.config.eval_every or self.pantheon.updates % self.config.eval_every:
            return {}
        result = self.evaluate()
        names = "score", "lifetime", "return", "episode_length", *result.get("measures", ())
        figures = {
            name: one for name, one in result.items() if name in names or is_of_episodes(name)
        }
        return {
            f"eval/{name}": one for name, one in self._scoreboard.with_known_keys(figures).items()
        }

    @contextlib.contextmanager
    def recording_update(self, report: Report, first: Metrics) -> Iterator[Metrics]:
        """Give an update's metrics to add to, and record them even if the block raises."""
        pantheon = self.pantheon
        metrics: Metrics = {"update": pantheon.updates, "agent_steps": pantheon.agent_steps}
        metrics |= dict.fromkeys(["seconds", "agent_steps_per_s"]) | first
        try:
            yield metrics
        finally:
            self._record(report, metrics)

    @runtime
    def _record(self, report: Report, metrics: Metrics) -> None:
        pantheon, writer = self.pantheon, self._writer
        report.figures |= take_figures(pantheon, "pantheon") | take_figures(self, "blacksmith")
        metrics |= {"restarts": self.realms.restarts, **self._scoreboard.metrics(report)}
        elapsed = time.perf_counter() - self._update_began
        seconds = max(elapsed - report.compiling - compiling.take_seconds(), elapsed / 1000)
        self._seconds += seconds
        metrics["seconds"] = self._seconds
        metrics["agent_steps_per_s"] = (pantheon.agent_steps - self._steps_before) / seconds
        writer.metrics.write(metrics)
        self._mid_update = False

        if self.config.eval_every or self._scoreboard.settled:
            score = metrics.get("eval/score" if self.config.eval_every else "score")
            writer.offer_best(pantheon.updates, score, self._driver_parts)
        if pantheon.updates % PICTURES_EVERY == FIRST_PICTURES and preset_of(self.config).pictures:
            for tag, pixels in self.realms.pictures().items():
                writer.metrics.image(tag, pixels, pantheon.agent_steps)
        if writer.checkpoint_due or writer.finds_unsavable(self._all_parts):
            self.save()
        writer.loggers.call_back(metrics)

    # Budgets and checkpoints

    def _progress(self) -> float:
        spent = {"steps": self.pantheon.agent_steps, "updates": self.pantheon.updates}
        spent["env_steps"] = self._scoreboard.env_steps
        return progress(self.config, seconds=self._seconds - self._seconds_at_launch, **spent)

    def _save_if_needed(self) -> None:
        # Half an update is not worth the exact checkpoint that it would replace.
        edited = self.pantheon.weights_edited and not self._mid_update
        if self._writer.saved_update != self.pantheon.updates or edited:
            self.save()

    def _saved_models(self) -> list[dict[str, Any] | None]:
        return with_acting_state(self.pantheon.export_models(), self._acting_state)

    def _all_parts(self) -> dict[str, Any]:
        realms = {} if self._mid_update else {"realms": self.realms.saved_states()}
        return self._driver_parts() | realms

    def _driver_parts(self) -> dict[str, Any]:
        trainer = {
            "pantheon": self.pantheon.get_full_state(),
            **self._scoreboard.get_state(),
            "seconds": self._seconds,
            **own_state(self),
        }
        return {"model": self._saved_models(), "trainer": trainer}

    def _restore_driver(self, trainer: dict[str, Any]) -> None:
        self.pantheon.set_full_state(trainer["pantheon"])
        self._scoreboard.set_state(trainer)
        self._seconds = self._seconds_at_launch = trainer["seconds"]
        set_own_state(self, trainer)
