"""Work on a GPU that is captured once as a CUDA graph, and then launched as a whole."""

import gc
import logging
import warnings
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from forge.errors import UsageError

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Captured(Generic[Result]):
    """Calls `work`: from the second call on as a CUDA graph, if that is `wanted`.

    `work` must read and write the same tensors every time, and never wait for the device. The
    tensors that a launch gives are overwritten by the next.
    """

    def __init__(self, name: str, work: Callable[[], Result], wanted: bool) -> None:
        self._name, self._work, self._wanted = name, work, wanted
        self._has_run = False
        self._launch: Callable[[], Result] | None = None

    def __call__(self) -> Result:
        try:
            return self._run()
        except torch.OutOfMemoryError as error:
            raise UsageError(
                f"{self._name} does not fit the card's memory. Lower envs or horizon, or raise "
                f"minibatches. {error}"
            ) from None

    def _run(self) -> Result:
        # The first call compiles kernels and opens libraries, which a capture must not.
        if self._wanted and self._has_run and self._launch is None:
            try:
                self._launch = capture(self._work)
            except RuntimeError as error:
                log.warning(f"{self._name} cannot be a CUDA graph, and so is slower: {error}")
                self._wanted = False
        self._has_run = True
        return (self._launch or self._work)()


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def capture(work: Callable[[], Result]) -> Callable[[], Result]:
    """A function that launches `work` as a CUDA graph. The capture itself runs no kernel."""
    # Freeing an old graph during the capture would spoil it, and so would autograd's nodes
    # from an earlier call, which remember their stream.
    gc.collect()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    capturing = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
    # The outer block puts the stream back even where the capture cannot be ended.
    with torch.cuda.stream(stream), capturing:
        result = _without_waiting(work)

    def launch() -> Result:
        graph.replay()
        return result

    return launch


def _without_waiting(work: Callable[[], Result]) -> Result:
    """Run `work`, and raise if it waits for the device. In CUDA a wait breaks the capture."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        return work()
    finally:
        torch.cuda.set_sync_debug_mode(before)
