"""Calls between two processes of a private Ray, through a pair of named pipes.

Ray takes a millisecond or two for a round trip, and an update makes many. So an actor waits for
calls inside one long call of Ray's, which is also how its death is noticed.
"""

import contextlib
import os
import secrets
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any

_ROOM = 2**14
"""What a pipe holds on any system. Writing more would wait for an actor that may hang."""
_MOST_UNANSWERED, _STOP = 2, b""


class Pipes:
    """The caller's end. `serve(path)` must have the actor run `answer_calls`, and give a future.

    `on_death` is called from another thread.
    """

    def __init__(
        self, folder: str, serve: Callable[[str], Future], on_death: Callable[[], None]
    ) -> None:
        self.death: BaseException | None = None
        self._serve, self._on_death, self._is_served = serve, on_death, False
        self._path = os.path.join(folder, secrets.token_hex(8))
        self._calls, self._replies = (_new_pipe(path) for path in _both(self._path))
        self._unanswered: deque[Future] = deque()
        threading.Thread(target=self._take_replies, daemon=True).start()

    def send(self, message: bytes) -> Future | None:
        """The reply to come, or None if the message must go through Ray."""
        if len(self._unanswered) >= _MOST_UNANSWERED or len(message) > _ROOM // _MOST_UNANSWERED:
            return None
        if not self._is_served:
            self._serve(self._path).add_done_callback(self._note_death)
            self._is_served = True
        self._unanswered.append(future := Future())  # type: ignore[var-annotated]
        self._calls.send_bytes(message)
        return future

    def make_way(self) -> None:
        """Have the actor take Ray's calls again, once it has answered what was sent here."""
        if self._is_served:
            self._calls.send_bytes(_STOP)
            self._is_served = False

    def close(self) -> None:
        self._calls.close()
        with contextlib.suppress(OSError):
            os.set_blocking(self._replies.fileno(), False)
            self._replies.send(None)
        for path in _both(self._path):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _take_replies(self) -> None:
        # A killed actor may leave half a reply.
        with self._replies, contextlib.suppress(Exception):
            while (reply := self._replies.recv()) is not None:
                self._unanswered.popleft().set_result(reply)

    def _note_death(self, served: Future) -> None:
        if served.exception() is not None:
            self.death = served.exception()
            self._on_death()


def answer_calls(path: str, answer: Callable[[bytes], Any]) -> None:
    """The actor's end. It returns when the caller makes way, or is gone."""
    incoming, outgoing = _both(path)
    with contextlib.suppress(EOFError, FileNotFoundError):
        calls = Connection(os.open(incoming, os.O_RDONLY), writable=False)
        with calls, Connection(os.open(outgoing, os.O_RDWR)) as replies:
            while (message := calls.recv_bytes()) != _STOP:
                replies.send(answer(message))


def _both(path: str) -> tuple[str, str]:
    return f"{path}.calls", f"{path}.replies"


def _new_pipe(path: str) -> Connection:
    os.mkfifo(path, 0o600)
    return Connection(os.open(path, os.O_RDWR))  # both ways, so as not to wait for the other end
