"""The one layer by which a role calls its disciples, in this process or as Ray actors."""

from bdb import BdbQuit
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar, TypeVarTuple

from forge.cluster.calls import Add, Call, LocalDisciple, LocalGroup, Lost
from forge.cluster.closing import Closing
from forge.cluster.cluster import Cluster, adopt, require_gpus
from forge.cluster.timing import waits
from forge.errors import ForgeError, UsageError

Each = Mapping[int, tuple] | Sequence[tuple] | None
Disciple = TypeVar("Disciple")
Result = TypeVar("Result")
Args = TypeVarTuple("Args")


class Ascend(Closing, Generic[Disciple]):
    """A set of workers of any class, called together in this process or as Ray actors.

    Worker i, a *disciple*, is `factory(*arguments[i])`. Use an Ascend from one thread at a time::

        with Cluster("default") as cluster, Ascend(cluster, list, [([1],), ([2],)]) as lists:
            assert lists.step("count", 2) == {0: 0, 1: 1}

    Without a cluster they live in this process. Actors build in parallel, and a constructor's error
    surfaces with the first call. With `seeds` each disciple has its own global generators.
    `timeout` is in seconds per call, and off in local mode. `gpus` is each actor's share of a GPU.

    `call`, `call_each` and `start` take a method, such as `Sword.act`, so that its arguments are
    type-checked. `step` and `distribute` take its name. Either way a subclass's override runs.

    With `tolerate=True` a disciple that died, hung or raised is killed, recorded in `failures` and
    left out of later calls. A ForgeError other than `Lost` is never tolerated, nor is quitting pdb.
    """

    def __init__(
        self,
        cluster: Cluster | None,
        factory: Callable[..., Disciple],
        arguments: Sequence[tuple],
        *,
        seeds: Sequence[int] | None = None,
        timeout: float | None = None,
        gpus: float = 0,
    ) -> None:
        if seeds is not None and len(seeds) != len(arguments):
            raise ValueError(f"{len(arguments)} disciples need as many seeds, not {len(seeds)}.")
        self.failures: dict[int, BaseException] = {}
        self._disciples: list[Any] = []
        self._closed = False
        self._group: Any = LocalGroup(factory)
        if cluster is not None:
            adopt(cluster, self)
        if cluster is not None and cluster.mode != "local":
            from forge.cluster.actors import ActorGroup

            if gpus:
                require_gpus(cluster, len(arguments), gpus)
            self._group = ActorGroup(cluster, factory, timeout, gpus)
        for index, own in enumerate(arguments):
            seed = None if seeds is None else int(seeds[index])
            self._disciples.append(self._group.start(index, own, seed))

    def __len__(self) -> int:
        return len(self._disciples)

    @property
    def living(self) -> list[int]:
        """The indices that are not in `failures`."""
        return [index for index in range(len(self)) if index not in self.failures]

    @property
    def local(self) -> list[Any]:
        """The objects themselves in local mode, None for a failed one. Empty on Ray."""
        disciples = [one for one in self._disciples if isinstance(one, LocalDisciple)]
        for disciple in disciples:
            if disciple.broken is not None and disciple.index not in self.failures:
                raise disciple.broken
        return [disciple.target for disciple in disciples]

    def start(
        self,
        method: Callable[[Disciple, *Args], object],
        *args: *Args,
        to: Iterable[int] | None = None,
    ) -> list[Call]:
        """Start `method(*args)` on the living disciples, or on those of them in `to`."""
        return self._start(method.__name__, args, None, to, hold=False)

    def call(
        self,
        method: Callable[[Disciple, *Args], Result],
        *args: *Args,
        to: Iterable[int] | None = None,
        tolerate: bool = False,
    ) -> list[Result]:
        """The results of `method(*args)`, in index order."""
        calls = self._start(method.__name__, args, None, to, hold=False)
        return list(self.synchronize(calls, tolerate=tolerate).values())

    @waits
    def call_local(self, method: Callable[[Disciple, *Args], Result], *args: *Args) -> Result:
        """The result of a lone disciple without a cluster or a seed, at far less cost a call."""
        self._check_open()
        (disciple,) = self._disciples
        if disciple.broken is not None:
            raise disciple.broken
        return getattr(disciple.target, method.__name__)(*args)

    def call_each(
        self, method: Callable[[Disciple, *Args], Result], each: Sequence[tuple[*Args]]
    ) -> list[Result]:
        """The results of `method(*each[i])` on disciple i, in index order."""
        calls = self._start(method.__name__, (), each, None, hold=False)
        return list(self.synchronize(calls).values())

    def distribute(
        self, method: str, *args: Any, each: Each = None, to: Iterable[int] | None = None
    ) -> list[Call]:
        """Start `method(*args, *each[i])` on the living disciples, or on those of them in `to`."""
        return self._start(method, args, each, to, hold=False)

    @waits
    def synchronize(self, calls: Iterable[Call], *, tolerate: bool = False) -> dict[int, Any]:
        """Wait for the calls, and give their results by disciple, in index order."""
        pending = calls = sorted(calls, key=lambda call: (call.index, call.order))
        while True:
            finished = [call for call in pending if call.done]
            pending = [call for call in pending if not call.done]
            for call in finished:
                self._handle_error(call, tolerate)
            if not pending:
                failed = {call.disciple for call in calls if call.error is not None}
                return {call.index: call.value for call in calls if call.disciple not in failed}
            if not any(call.done for call in pending):
                self._group.wait()

    def step(
        self,
        method: str,
        *args: Any,
        each: Each = None,
        to: Iterable[int] | None = None,
        tolerate: bool = False,
    ) -> dict[int, Any]:
        """`distribute`, then `synchronize`."""
        return self.synchronize(self.distribute(method, *args, each=each, to=to), tolerate=tolerate)

    @waits
    def ready(self, calls: Iterable[Call], count: int = 1) -> list[Call]:
        """Wait until `count` calls have ended, well or not. Gives all that have, oldest first."""
        calls = sorted(calls, key=lambda call: call.order)
        self._group.collect()
        while sum(call.done for call in calls) < min(count, len(calls)):
            self._group.wait()
        return [call for call in calls if call.done]

    def total(
        self,
        method: str | Callable[[Disciple, *Args], object],
        *args: *Args,
        add: Add,
        fan_in: int,
        tolerate: bool = False,
    ) -> Any:
        """`add` of the results in index order, or None when nobody answered.

        Past `fan_in` disciples the results stay on the workers and are added there in a tree, so
        `add` must take its own results too, and leave what it is given unchanged.
        """
        if fan_in < 2:
            raise ValueError(f"fan_in must be at least 2, not {fan_in}.")
        in_tree = len(self.living) > fan_in
        name = method if isinstance(method, str) else method.__name__
        calls = self._start(name, args, None, None, hold=in_tree)
        results = self.synchronize(calls, tolerate=tolerate)
        while in_tree and results:
            try:
                results = self._add_in_tree(results, add, fan_in)
                break
            except Lost:
                # The lost one took its result along. Find it, and add up the others again.
                probes = [self._disciples[index].pid() for index in results]
                answered = self.synchronize(probes, tolerate=tolerate)
                if len(answered) == len(results):
                    raise
                results = {index: results[index] for index in answered}
        return add(list(results.values())) if results else None

    def replace(self, index: int, arguments: tuple, seed: int | None = None) -> None:
        """Put a fresh disciple in the place of a failed or living one."""
        self._check_open()
        self._disciples[index].kill("was replaced")
        self._disciples[index] = self._group.start(index, arguments, seed)
        self.failures.pop(index, None)

    def pids(self) -> dict[int, int]:
        """Each living disciple's process id on its own node. Waits for those still starting."""
        calls = [self._disciples[index].pid() for index in self.living]
        return {call.index: call.value for call in self.ready(calls, len(calls)) if not call.error}

    def close(self) -> None:
        """Kill the disciples. Closing the Cluster does this too."""
        self._closed = True
        for disciple in self._disciples:
            disciple.kill("was closed")

    @waits
    def _start(
        self, method: str, args: tuple, each: Each, to: Iterable[int] | None, hold: bool
    ) -> list[Call]:
        self._check_open()
        indices = self.living if to is None else sorted(set(to) - self.failures.keys())
        shared = self._group.share(args)
        return [
            self._disciples[index].call(method, shared, () if each is None else each[index], hold)
            for index in indices
        ]

    def _handle_error(self, call: Call, tolerate: bool) -> None:
        """Raise a call's error, or record it in `failures` and kill the disciple."""
        if call.error is None:
            return
        error = call.error
        if tolerate and isinstance(error, ForgeError) and isinstance(error, ChildProcessError):
            error = Lost(str(error))  # a process of the disciple's own
        is_final = isinstance(error, ForgeError | BdbQuit) and not isinstance(error, Lost)
        if not tolerate or is_final:
            raise error
        # A call on a disciple that has been replaced says nothing of its successor.
        if call.disciple is self._disciples[call.index]:
            self.failures.setdefault(call.index, error)
            call.disciple.kill("was stopped after a failure")

    def _add_in_tree(self, held: dict[int, Any], add: Add, fan_in: int) -> dict[int, Any]:
        """Have the first of each `fan_in` neighbours add their results, until few are left."""
        while True:
            indices = list(held)
            groups = [indices[start : start + fan_in] for start in range(0, len(held), fan_in)]
            hold = len(groups) > fan_in
            held = self.synchronize(
                self._disciples[group[0]].add(add, [held[index] for index in group], hold)
                for group in groups
            )
            if not hold:
                return held

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError("These workers have been closed.")
