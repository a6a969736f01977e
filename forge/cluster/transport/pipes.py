"""Calls between two processes of a private Ray, through a pair of named pipes.

Ray takes a millisecond or two for a round trip, and an update makes many. So an actor waits for
calls inside one long call of Ray's, which is also how its death is noticed.
"""

import contextlib
import os
import pickle
import secrets
import select
import struct
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, BinaryIO

_ROOM = 2**14
"""What a pipe holds on any system. Writing more would wait for an actor that may hang."""
_MOST_UNANSWERED, _STOP = 2, b""
_LENGTH = struct.Struct("=Q")


class Pipes:
    """The caller's end. `serve(path)` must have the actor run `answer_calls`, and give a future.

    `on_death` is called from another thread. The caller reads the replies itself, once `fileno`
    is readable, since waking a thread for each would double a round trip.
    """

    def __init__(
        self, folder: str, serve: Callable[[str], Future], on_death: Callable[[], None]
    ) -> None:
        self.death: BaseException | None = None
        self._serve, self._on_death, self._is_served = serve, on_death, False
        self._path = os.path.join(folder, secrets.token_hex(8))
        self._calls, self._replies = (_new_pipe(path) for path in _both(self._path))
        os.set_blocking(self._replies, False)  # a killed actor may leave half a reply
        self._unanswered: deque[Future] = deque()
        self._received = bytearray()
        self.heard_at = 0.0
        """When bytes last came. An actor with a long reply waits for the caller to read it."""

    def fileno(self) -> int:
        return self._replies

    def send(self, message: bytes) -> Future | None:
        """The reply to come, or None if the message must go through Ray."""
        framed = _framed(message)
        if len(self._unanswered) >= _MOST_UNANSWERED:
            self.take_replies()
        if len(self._unanswered) >= _MOST_UNANSWERED or len(framed) >= _ROOM // _MOST_UNANSWERED:
            return None
        if not self._is_served:
            self._serve(self._path).add_done_callback(self._note_death)
            self._is_served = True
        self._unanswered.append(future := Future())  # type: ignore[var-annotated]
        os.write(self._calls, framed)
        return future

    def take_replies(self) -> None:
        """Set the futures whose replies have come."""
        with contextlib.suppress(BlockingIOError):
            self._received += os.read(self._replies, 2**16)
            self.heard_at = time.monotonic()
        for reply in _unframed(self._received):
            self._unanswered.popleft().set_result(pickle.loads(reply))

    def make_way(self) -> None:
        """Have the actor take Ray's calls again, once it has answered what was sent here."""
        if self._is_served:
            os.write(self._calls, _framed(_STOP))
            self._is_served = False

    def close(self) -> None:
        os.close(self._calls)
        os.close(self._replies)
        for path in _both(self._path):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _note_death(self, served: Future) -> None:
        if served.exception() is not None:
            self.death = served.exception()
            self._on_death()


def answer_calls(path: str, answer: Callable[[bytes], Any]) -> None:
    """The actor's end. It returns when the caller makes way, or is gone."""
    incoming, outgoing = _both(path)
    gone = contextlib.suppress(EOFError, FileNotFoundError)
    # Unbuffered, since the calls behind a stop are for the next time that it serves.
    with gone, open(incoming, "rb", 0) as calls, open(os.open(outgoing, os.O_RDWR), "wb") as out:
        while message := _read(calls, *_LENGTH.unpack(_read(calls, _LENGTH.size))):
            out.write(_framed(pickle.dumps(answer(message))))
            out.flush()


def _read(pipe: BinaryIO, length: int) -> bytes:
    message = b""
    while len(message) < length:
        if not (piece := pipe.read(length - len(message))):
            raise EOFError
        message += piece
    return message


class Bell:
    """Tells a caller which of its disciples have news, in their pipes or from other threads."""

    def __init__(self) -> None:
        self._rung: deque[int] = deque()
        self._is_asleep = False
        self._ear, self._rope = os.pipe()
        os.set_blocking(self._rope, False)
        for end in self._ear, self._rope:
            weakref.finalize(self, os.close, end).atexit = False  # Ray's threads may still ring

    def ring(self, index: int) -> None:
        self._rung.append(index)
        if self._is_asleep:
            with contextlib.suppress(BlockingIOError):  # it is ringing already
                os.write(self._rope, b".")

    def listen(self, pipes: Iterable[Pipes], seconds: float) -> Iterator[int]:
        """Those who have rung. If none has, it sleeps until one does or a pipe has data."""
        poll, by_number = select.poll(), {one.fileno(): one for one in pipes}
        for number in self._ear, *by_number:
            poll.register(number, select.POLLIN)
        self._is_asleep = True
        readable = poll.poll(0 if self._rung else 1000 * seconds)
        self._is_asleep = False
        for number, _ in readable:
            if number == self._ear:
                os.read(number, _ROOM)
            else:
                by_number[number].take_replies()
        while self._rung:
            yield self._rung.popleft()


def _framed(message: bytes) -> bytes:
    return _LENGTH.pack(len(message)) + message


def _unframed(received: bytearray) -> Iterator[bytearray]:
    """Take the whole messages out of what has come."""
    while len(received) >= _LENGTH.size:
        if len(received) < (stop := _LENGTH.size + _LENGTH.unpack_from(received)[0]):
            return
        message = received[_LENGTH.size : stop]
        del received[:stop]
        yield message


def _both(path: str) -> tuple[str, str]:
    return f"{path}.calls", f"{path}.replies"


def _new_pipe(path: str) -> int:
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR)  # both ways, so as not to wait for the other end
