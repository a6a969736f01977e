"""What a signal does while training holds it back."""

import os
import signal
import sys
import time

import pytest

from forge import cli
from forge.training import stopping


@pytest.fixture
def exits(monkeypatch):
    monkeypatch.setattr(os, "_exit", (codes := []).append)
    return codes


def interrupt_twice(argv=None):
    with stopping.Signals().deferred():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        pytest.fail("The second did not stop it.")


def test_a_second_interrupt_leaves_a_notebooks_kernel_alive(exits, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        interrupt_twice()
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    with pytest.raises(SystemExit, match="130"):
        cli.run(interrupt_twice)  # as %run does
    assert exits == []


def test_a_second_interrupt_ends_a_command(exits):
    with pytest.raises(SystemExit):
        cli.run(interrupt_twice)
    assert exits == [130]


def sleeps():
    time.sleep(60)


def test_a_signal_stops_a_call_that_hangs_and_names_it(monkeypatch, caplog):
    monkeypatch.setattr(stopping, "HANG_SECONDS", 0.1)
    with pytest.raises(SystemExit, match="143"), stopping.Signals().deferred():
        signal.raise_signal(signal.SIGTERM)
        sleeps()
    line = sleeps.__code__.co_firstlineno + 1
    assert f"Stopped in sleeps, at {__file__}, line {line}." in caplog.text
