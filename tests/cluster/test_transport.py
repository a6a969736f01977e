"""The pipes and files between a caller and its actors, with a thread as the actor."""

import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from forge.cluster.transport import shared_files
from forge.cluster.transport.pipes import Bell, Pipes, answer_calls


@pytest.fixture
def served(tmp_path):
    """Pipes to an actor that repeats a call as often as it is long, once `may_answer` is set."""
    may_answer = threading.Event()

    def answer(message):
        may_answer.wait()
        return message * len(message)

    with ThreadPoolExecutor(1) as actor:
        pipes = Pipes(str(tmp_path), lambda path: actor.submit(answer_calls, path, answer), print)
        yield pipes, may_answer
        may_answer.set()
        pipes.close()


def results(pipes, futures):
    bell = Bell()
    for _ in range(200):
        if not all(future.done() for future in futures):
            list(bell.listen([pipes], 0.1))
    return [future.result(0) for future in futures]


def test_a_call_behind_a_stop_is_answered_when_the_actor_serves_again(served):
    pipes, may_answer = served
    first = pipes.send(b"a")
    pipes.make_way()
    second = pipes.send(b"bc")
    may_answer.set()
    assert results(pipes, [first, second]) == [b"a", b"bcbc"]


def test_a_reply_may_be_larger_than_a_pipe(served):
    pipes, may_answer = served
    may_answer.set()
    futures = [pipes.send(b"x" * 1000), pipes.send(b"y")]
    assert results(pipes, futures) == [b"x" * 10**6, b"y"]


def test_a_value_that_finds_no_room_travels_whole_and_leaves_no_file(tmp_path):
    value, path = os.urandom(200_000), str(tmp_path / "value")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        packed = shared_files.pack(value, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert shared_files.load(packed) == value and not os.path.exists(path)
    assert shared_files.pack(value, path)[0] == path
