"""Keeps every worker busy with a plan's runs, until they are done or a signal comes."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from forge.cluster import Ascend, Cluster, Lost, connection
from forge.cluster.calls import Call
from forge.config import Config
from forge.config.fields import code_of
from forge.config.topology import workers
from forge.errors import ForgeError, UsageError
from forge.runs import disk
from forge.runs.metrics import WARMING_UP
from forge.study.results import ERROR_FILE, is_too_early
from forge.study.sweeping import folder, metric
from forge.study.sweeping.board import Board
from forge.study.sweeping.grid import Grid
from forge.study.sweeping.planner import FAILED, FINISHED, PRUNED, RUNNING, STOPPED, Planner, Run
from forge.study.sweeping.search import Search
from forge.study.sweeping.worker import News, Worker
from forge.training.placement import PROCESS_BYTES
from forge.training.stopping import Signals

_PATIENCE = 3
"""Times a run's `timeout`: an update is several calls, and a run replaces its own realms first."""


def conduct(
    planner: Planner, plan: Grid | Search, mode: str, jobs: int | None, minimize: bool
) -> None:
    """Train whatever the plan's folder still lacks, `jobs` runs at a time."""
    metric.refuse_misspelt(planner)
    with contextlib.closing(folder.claim(planner.folder, plan.record)):
        planner.open(plan.record["axes"])
        unfinished = plan.open()
        if error := metric.missing(planner, plan.runs):
            raise error
        folder.note(planner.folder, planner.flags.keys() - {"trust"}, planner.metric, minimize)
        if unfinished:
            configs = planner.tried
            threads = max(config.threads for config in configs)
            with Cluster(mode, threads, code_of(*configs)) as cluster:
                at_once = 1 if mode == "local" else jobs or _runs_that_fit(cluster, configs)
                scheduler = _Scheduler(cluster, planner, plan, min(at_once, unfinished))
                with Board(plan, planner.metric) as board:
                    scheduler.run(board)
        if error := metric.missing(planner, plan.runs, at_end=True):
            raise error


class _Scheduler:
    def __init__(self, cluster: Cluster, planner: Planner, plan: Grid | Search, jobs: int) -> None:
        self._plan, self._on_ray, self._signals = plan, cluster.mode != "local", Signals()
        self._planner, self._arguments = planner, (planner.metric,)
        self._refusal: UsageError | None = None
        """Raised once the runs under way are saved."""
        self._running: dict[Call, Run] = {}
        self._idle = list(range(jobs))
        self._workers = Ascend(
            cluster,
            Worker,
            [self._arguments] * jobs,
            timeout=_PATIENCE * max(config.timeout for config in planner.tried),
            gpus=_card_share(planner.tried, cluster.gpus, jobs),
        )
        if not all(self._workers.step("sees", str(planner.folder / folder.FILE)).values()):
            raise UsageError(
                f"Some node cannot see {planner.folder}. A run is written where it trains, "
                "so give an --out on a disk that all nodes share."
            )

    def run(self, board: Board) -> None:
        """After Ctrl-C or SIGTERM it saves every run, and raises as `Native.train` does."""
        with self._signals.deferred():
            while self._start_runs(board):
                for call in self._workers.ready(self._running):
                    self._hear(call, self._running.pop(call), board)
                board.draw()
        if self._refusal is not None:
            raise self._refusal

    @property
    def _stopping(self) -> bool:
        return self._signals.received is not None or self._refusal is not None

    def _start_runs(self, board: Board) -> bool:
        """Says whether any run is under way."""
        while self._idle and not self._stopping and (run := self._plan.next_run()):
            if file := self._planner.edited_file():
                self._refusal = UsageError(
                    f"{file} was edited during the sweep, so later runs would be another "
                    "experiment. Change it back and give the same command, or choose another --out."
                )
                break
            if run.starts_anew:
                disk.discard(run.folder)
            run.status = RUNNING
            (run.folder / ERROR_FILE).unlink(missing_ok=True)
            board.announce(run)
            self._call(self._idle.pop(0), run, "train", run.recipe)
        return bool(self._running)

    def _hear(self, call: Call, run: Run, board: Board) -> None:
        if call.error is None:
            news: News = call.value
        elif self._stopping and isinstance(call.error, Lost):  # the signal took the worker too
            run.status = STOPPED
            return
        elif self._on_ray and not connection.is_alive(fresh=True):
            raise ForgeError("Ray has stopped. The same command goes on with the sweep.")
        else:
            news = News(run.progress, run.value, {}, run.has_metric, str(call.error))
        run.progress, run.value, run.last_line, run.has_metric, _ = news
        run.too_early = is_too_early(run.last_line, self._planner.metric)

        if news.error is not None:
            self._fail(run, news.error)
            self._workers.replace(call.index, self._arguments)  # whatever state the run left it in
        elif call.method == "train":
            if WARMING_UP not in news.last_line and self._plan.gives_up(run):
                run.status = PRUNED
            elif run.progress == 1:
                run.status = FINISHED
            elif self._stopping:
                run.status = STOPPED
            if run.status == RUNNING:
                return self._call(call.index, run, "train", run.recipe)
            if run.status != FINISHED:
                return self._call(call.index, run, "interrupt")
        self._idle.append(call.index)
        board.announce(run)
        if error := metric.missing(self._planner, self._plan.runs):
            self._refusal = error
        elif run.status != STOPPED:
            self._plan.ended(run)

    def _call(self, worker: int, run: Run, method: str, *args: Any) -> None:
        (call,) = self._workers.distribute(method, *args, to=[worker])
        self._running[call] = run

    def _fail(self, run: Run, error: str) -> None:
        run.status, run.error = FAILED, (error.strip() or "unknown").splitlines()[-1]
        with contextlib.suppress(OSError):  # a full disk may be what it failed of
            run.folder.mkdir(exist_ok=True)
            (run.folder / ERROR_FILE).write_text(error, "utf-8", "replace")


def _runs_that_fit(cluster: Cluster, configs: Sequence[Config]) -> int:
    """How many of the largest can train at once."""
    processes = max(workers(config, config.realms or 1) for config in configs)
    if processes > 1 and cluster.gpus > 1 and any(one.device == "cuda" for one in configs):
        return 1  # a run spreads its actors over all cards
    cores = processes * max(config.threads for config in configs)
    # As much again as the process itself, for the worlds and the rollout.
    return max(1, min(cluster.cores // cores, int(cluster.memory / PROCESS_BYTES / 2 / processes)))


def _card_share(configs: Sequence[Config], cards: int, jobs: int) -> float:
    """A worker's share of a GPU. Runs with actors of their own ask Ray for theirs."""
    alone = all(workers(config, config.realms or 1) == 1 for config in configs)
    if cards and alone and any(config.device == "cuda" for config in configs):
        return 1 / math.ceil(jobs / cards)
    return 0
