"""Work on a GPU that is recorded once as a CUDA graph, and then replayed with one launch."""

import gc
import logging
import warnings
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from forge.errors import UsageError

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Replayed(Generic[Result]):
    """Call it in place of `work`. Without `wanted`, it only calls that.

    `work` must read and write the same tensors every time, and never wait for the device. The
    tensors that a replay gives are overwritten by the next.
    """

    def __init__(self, name: str, work: Callable[[], Result], wanted: bool) -> None:
        self._name, self._work, self._wanted = name, work, wanted
        self._has_run = False
        self._replay: Callable[[], Result] | None = None

    def __call__(self) -> Result:
        try:
            return self._run()
        except torch.OutOfMemoryError as error:
            raise UsageError(
                f"{self._name} does not fit the card's memory. Lower envs or horizon, or raise "
                f"minibatches. {error}"
            ) from None

    def _run(self) -> Result:
        # The first call compiles kernels and opens libraries, which a recording must not.
        if self._wanted and self._has_run and self._replay is None:
            try:
                self._replay = record(self._work)
            except RuntimeError as error:
                log.warning(f"{self._name} cannot be a CUDA graph, and so is slower: {error}")
                self._wanted = False
        self._has_run = True
        return (self._replay or self._work)()


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


def record(work: Callable[[], Result]) -> Callable[[], Result]:
    """Recording launches nothing."""
    # Freeing an old graph during the recording would spoil it, and so would autograd's nodes
    # from an earlier call, which remember their stream.
    gc.collect()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    recording = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
    # The outer block puts the stream back even where the recording cannot be ended.
    with torch.cuda.stream(stream), recording:
        result = _without_waiting(work)

    def replay() -> Result:
        graph.replay()
        return result

    return replay


def _without_waiting(work: Callable[[], Result]) -> Result:
    """torch raises before a wait reaches CUDA, where it would leave the recording broken."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        return work()
    finally:
        torch.cuda.set_sync_debug_mode(before)
