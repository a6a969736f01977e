"""An object in a process of its own, which ends with this one."""

import io
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from forge.config.importing import FILE_MODULE_PREFIX, import_object, import_path
from forge.errors import ForgeError, UsageError

_SECONDS_TO_END = 10
# A new interpreter: a fork would inherit the simulator's state, and Ray's threads.
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"


class Child:
    """Holds what `make` gives. Every `send` is answered by one `receive`."""

    def __init__(self, make: Callable[[], Any]) -> None:
        try:
            recipe = _dumps(make)
        except (TypeError, ValueError, pickle.PicklingError) as error:
            raise UsageError(
                f"The environment cannot be sent to a process of its own ({error}). "
                "Name it as path/file.py:make."
            ) from None
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the trainer, which saves first
            )
        self._pipe.send_bytes(recipe)
        self._unanswered = 0

    def send(self, function: Callable[..., Any], *args: Any) -> None:
        """Have `function(held, *args)` called there."""
        while self._unanswered:  # left over from an error in another child
            self._answer()
        self._pipe.send_bytes(_dumps((function, args)))
        self._unanswered += 1

    def receive(self) -> Any:
        result, error = self._answer()
        if error is not None:
            raise error
        return result

    def ask(self, function: Callable[..., Any], *args: Any) -> Any:
        self.send(function, *args)
        return self.receive()

    def close(self) -> None:
        self._pipe.close()
        try:
            self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _answer(self) -> tuple[Any, Exception | None]:
        self._unanswered -= 1
        try:
            return pickle.loads(self._pipe.recv_bytes())
        except (EOFError, ConnectionError):
            code = self._process.wait()
            raise ChildProcessError(f"The environment's process ended with code {code}.") from None


def serve() -> None:
    """The child's whole life."""
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    pipe = Connection(int(sys.argv[1]))
    held: list[Any] = []
    del sys.argv[1:]
    recipe = pipe.recv_bytes()
    while True:
        try:
            request = pipe.recv_bytes()
        except (EOFError, ConnectionError):
            break
        try:
            held = held or [pickle.loads(recipe)()]
            function, args = pickle.loads(request)
            answer = _dumps((function(held[0], *args), None))
        except ForgeError as error:
            answer = _dumps((None, error))
        except Exception:
            text = f"In the environment's own process:\n{traceback.format_exc()}"
            answer = _dumps((None, RuntimeError(text)))
        try:
            pipe.send_bytes(answer)
        except ConnectionError:
            break
    if held and hasattr(held[0], "close"):
        held[0].close()


def _end_with_parent(parent: int) -> None:
    """A step that hangs would never see the pipe close."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(_SECONDS_TO_END)
    os._exit(1)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The user's file is loaded afresh there, and not copied with this process's state."""
        from_file = str(getattr(value, "__module__", "")).startswith(FILE_MODULE_PREFIX)
        if from_file and (path := import_path(value)):
            return import_object, (path,)
        return super().reducer_override(value)


def _dumps(value: Any) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
