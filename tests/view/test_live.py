"""The server, the controls and the feed, without a browser."""

import contextlib
import http.client
from urllib.parse import urlsplit

import numpy as np
import pytest

from forge import UsageError
from forge.display.camera import Camera
from forge.display.controls import Controls
from forge.display.live import LiveFeed
from forge.display.server import Viewer


@pytest.fixture(scope="module")
def port():
    with contextlib.closing(Viewer(Controls(), 0)) as viewer:
        yield urlsplit(viewer.url).port


def no_values():
    return np.full(2, np.nan, np.float32), np.full((2, 17), np.nan, np.float32)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/", {}, 200),
        ("/main.js", {"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ("/../server.py", {}, 404),
        ("/%2e%2e/server.py", {}, 404),
        ("/", {"Host": "localhost.example.invalid"}, 403),
        ("/frames", {"Origin": "http://example.invalid"}, 403),
        ("/frames", {"Origin": "null"}, 403),
    ],
)
def test_only_its_own_files_are_served_to_its_own_page(port, path, headers, status):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers=headers)
        assert connection.getresponse().status == status


def test_a_busy_port_is_an_error_only_when_asked_for(port, monkeypatch):
    with pytest.raises(UsageError, match=f"port {port}: Address already in use"):
        Viewer(Controls(), port)
    monkeypatch.setattr("forge.display.server.PORT", port)
    with contextlib.closing(Viewer(Controls())) as other:
        assert urlsplit(other.url).port != port


def test_each_step_gives_one_turn_and_nonsense_gives_none():
    controls = Controls()
    controls.add_pages(1)
    for order in {"speed": 0}, {"step": 1}, {"step": 1}, {"step": -1}, {"speed": -1}, [], None:
        controls.obey(order)
    assert [controls.take_turn(0) for _ in range(3)] == [True, True, False]
    controls.obey({"paused": False})
    assert controls.take_turn(0) and controls.speed == 0


def test_a_pause_holds_nothing_once_unwatched_or_stopping(meadow):
    stops = iter([False, False, True])
    feed = LiveFeed(Camera("ab", ""), 0, stopping=lambda: next(stops, True))
    with contextlib.closing(feed):
        feed.controls.obey({"paused": True})
        feed.on_tick(meadow, meadow.team, [], lambda: pytest.fail("Nobody is watching."))
        feed.controls.add_pages(1)
        feed.on_tick(meadow, meadow.team, [], no_values)
    assert list(stops) == []
