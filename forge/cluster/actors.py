"""The caller's side of disciples that are Ray actors: placing them, calling them, timing them."""

import contextlib
import pickle
import socket
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from forge.cluster import connection
from forge.cluster.calls import Add, Call, Lost
from forge.cluster.cluster import Cluster
from forge.cluster.host import Host, unpack
from forge.cluster.ray_internals import client
from forge.cluster.transport import shared_files
from forge.cluster.transport.pipes import Bell, Pipes
from forge.cluster.transport.shared_files import Slot, pack
from forge.cluster.transport.shipping import Setup, user_files
from forge.errors import UsageError

# On top of the timeout the first time, for imports and compilation.
FIRST_TIME_SECONDS = {"build": 180.0, "call": 60.0, "add": 60.0, "pid": 0.0}

CHECK_SECONDS = 0.1
RAY_STOPPED = "is gone: Ray has stopped"
RAY_INLINE_BYTES = 100 * 2**10  # Ray would store a larger argument anew for each call

_NOTHING = pickle.dumps(())
_Actor = ray.remote(Host)
_everyone: "weakref.WeakSet[ActorDisciple]" = weakref.WeakSet()


@dataclass
class _Pending:
    call: Call
    future: Future
    allowance: float
    reply: Slot


class ActorDisciple:
    """One actor, and its unanswered calls in the order in which it works through them."""

    def __init__(
        self, index: int, actor: Any, node: str | None, wake: Callable[[int], None]
    ) -> None:
        self.index, self.node = index, node
        self._actor, self._wake = actor, wake
        self._pending: deque[_Pending] = deque()
        self._started_at = 0.0  # when it could start on the first of them
        self._methods_called: set[str] = set()
        self._lost: Lost | None = None
        self.pipes: Pipes | None = None
        if shared_files.folder and actor is not None:
            self.pipes = Pipes(
                shared_files.folder,
                lambda path: actor.serve.remote(path).future(),
                lambda: wake(index),
            )
            self._close_pipes = weakref.finalize(self, self.pipes.close)

    def build(self, setup: Any, recipe: Slot, seed: int | None) -> None:
        self._send("__init__", "build", [setup, recipe, seed])

    def call(self, method: str, shared: Slot, own: tuple, hold: bool) -> Call:
        return self._send(
            method, "call", [shared, Slot().fill(own) if own else _NOTHING, method], hold
        )

    def add(self, add: Add, held: list[Any], hold: bool) -> Call:
        return self._send("add", "add", [held, pack(add)], hold)

    def pid(self) -> Call:
        return self._send("pid", "pid", [])

    def kill(self, reason: str) -> None:
        if self._lost is not None:
            return
        self._lost = Lost(f"Worker {self.index} {reason}.")
        self.node = None
        while self._pending:
            pending = self._pending.popleft()
            pending.call.finish(error=self._lost)
            pending.reply.abandon()
        if self.pipes is not None:
            self._close_pipes()
            self.pipes = None
        if connection.is_alive():
            ray.kill(self._actor)

    def collect(self) -> None:
        """Finish the calls whose replies have come."""
        while self._pending and self._pending[0].future.done():
            call, future = self._pending[0].call, self._pending[0].future
            if (death := future.exception()) is not None:
                return self._died(death)
            try:
                self._pending[0].reply.packed = reply = future.result()
                call.finish(*unpack(reply))
            except Exception as error:
                if not connection.is_alive():  # its file went with the rest
                    return self.kill(RAY_STOPPED)
                call.finish(error=error)
            self._pending.popleft()
            self._started_at = time.monotonic()
        if self._pending and self.pipes and (death := self.pipes.death):
            self._died(death)

    def enforce(self, timeout: float) -> None:
        """Kill the actor if its current call has outlasted `timeout`."""
        self.collect()
        if self._pending:
            first = self._pending[0]
            limit = timeout + first.allowance
            since = max(self._started_at, self.pipes.heard_at if self.pipes else 0)
            if time.monotonic() - since > limit:
                self.kill(f"hung: {first.call.method}() gave no answer within {limit:g} s")

    def _died(self, death: BaseException) -> None:
        self.kill(f"died during {self._pending[0].call.method}() ({type(death).__name__})")

    def _deliver(self, message: bytes, stored: list[Any], needs_ray: bool) -> Future:
        """Send a message through the pipes if it can go there, or else through Ray."""
        if self.pipes is not None:
            if not needs_ray and (future := self.pipes.send(message)):
                return future
            self.pipes.make_way()
        return self._actor.run.remote(message, *stored).future()

    def _send(self, method: str, entry: str, args: list[Any], hold: bool = False) -> Call:
        call = Call(self.index, method, self)
        if not connection.is_alive():
            self.kill(RAY_STOPPED)
        if self._lost is not None:
            call.finish(error=self._lost)
            return call
        allowance = 0.0 if method in self._methods_called else FIRST_TIME_SECONDS[entry]
        self._methods_called.add(method)
        if not self._pending:
            self._started_at = time.monotonic()
        sent = [arg.packed if isinstance(arg, Slot) else arg for arg in args]
        stored = [sent.pop(0)] if sent and isinstance(sent[0], ray.ObjectRef | list) else []
        reply = Slot()
        message = pickle.dumps((entry, sent, hold, reply.path))
        future = self._deliver(message, stored, needs_ray=hold or bool(stored))
        self._pending.append(_Pending(call, future, allowance, reply))
        # The callback also keeps the slots from other use while the worker may touch them.
        wake, index = self._wake, self.index
        future.add_done_callback(lambda _, slots=(args, reply): wake(index))  # type: ignore[misc]
        return call


class ActorGroup:
    """Ascend's disciples on Ray.

    It waits on pipes, never inside Ray. So signal handlers run at once, and daemons that have died
    cannot trap the caller.
    """

    def __init__(
        self, cluster: Cluster, factory: Callable[..., Any], timeout: float | None, gpus: float
    ) -> None:
        self._factory, self._timeout, self._gpus = factory, timeout, gpus
        self._private = shared_files.folder is not None
        self._disciples: dict[int, ActorDisciple] = {}
        self._bell = Bell()
        self._checked_at = time.monotonic()
        files = {} if self._private else user_files(cluster.modules_to_ship)
        setup = Setup(cluster.threads, files)
        self._setup = ray.put(setup) if files else setup

    def start(self, index: int, arguments: tuple, seed: int | None) -> ActorDisciple:
        try:
            recipe = Slot().fill((self._factory, arguments))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"Something in the config or its classes cannot be sent to a worker: {error}. "
                "Create that object where it is used, or run with --ray local."
            ) from error
        if index in self._disciples:  # a replacement
            connection.wait_for_head()
        node = None if self._private or self._gpus else _place()
        # No actor reserves a core, so none can wait for one. `_place` spreads them instead.
        options: dict[str, Any] = {
            "num_cpus": 0,
            "num_gpus": self._gpus,
            "enable_task_events": False,
        }
        if node:
            # Ray puts an actor that asks for nothing on a random node, so ask for one byte.
            strategy = NodeAffinitySchedulingStrategy(node, soft=True)
            options.update(scheduling_strategy=strategy, memory=1)
        actor = _Actor.options(**options).remote() if connection.is_alive() else None
        disciple = ActorDisciple(index, actor, node, self._bell.ring)
        self._disciples[index] = disciple
        _everyone.add(disciple)
        disciple.build(self._setup, recipe, seed)
        return disciple

    def share(self, args: tuple) -> Slot:
        """Arguments for all disciples, pickled once. Large ones cross a network once per node."""
        slot = Slot().fill(args)
        if (
            not self._private
            and len(slot.packed) > RAY_INLINE_BYTES
            and connection.is_alive(fresh=True)
        ):
            slot.packed = ray.put(slot.packed)
        return slot

    def collect(self, patience: float = 0) -> None:
        """Finish the calls whose replies have come, and those that will get none."""
        pipes = (one.pipes for one in self._disciples.values() if one.pipes)
        for index in self._bell.listen(pipes, patience):
            self._disciples[index].collect()
        if time.monotonic() - self._checked_at >= CHECK_SECONDS:
            self._checked_at = time.monotonic()
            is_alive = connection.is_alive()
            for disciple in self._disciples.values():
                disciple.enforce(float("inf") if self._timeout is None else self._timeout)
                if not is_alive:
                    disciple.kill(RAY_STOPPED)

    def wait(self) -> None:
        """Sleep until a reply comes, or briefly; then collect."""
        self.collect(CHECK_SECONDS)


def _place() -> str | None:
    """The node with the fewest of this process's actors per core; its own among equals."""
    nodes = client.nodes() if connection.is_alive() else {}
    cores = {name: node.cores for name, node in nodes.items() if node.cores}
    load = Counter(disciple.node for disciple in _everyone)
    here = ray.get_runtime_context().get_node_id() if nodes else None
    for name in sorted(cores, key=lambda n: (load[n] / cores[n], n != here, n)):
        with contextlib.suppress(OSError):  # Ray takes many seconds to notice a lost node
            socket.create_connection(nodes[name].raylet, client.QUERY_SECONDS).close()
            return name
    return None
