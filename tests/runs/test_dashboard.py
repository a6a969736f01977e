import io
import logging
import re
import sys

import pytest

from forge.runs import dashboard
from forge.runs.dashboard import Dashboard


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def metrics(update):
    return {
        "update": update,
        "agent_steps": 1000 * update,
        "agent_steps_per_s": 250_000.0,
        "score": float(update),
        "lifetime": None,
        "time/god/running": 0.125,
        "time/god/waiting": 0.004,
        "populations": {f"[/red]{index}": {"score": 7.5} for index in range(30)},
    }


def test_plain_lines_are_first_last_and_every_few_seconds(capsys, monkeypatch):
    with Dashboard("run") as board:
        for update in range(1, 14):
            monkeypatch.setattr(dashboard, "monotonic", lambda now=update: now)
            board.show(metrics(update), update / 13, 3725)
    text = capsys.readouterr().out
    assert re.findall(r"update (\d+)", text) == ["1", "6", "11", "13"]
    assert text.splitlines()[-1] == (
        "100%  update 13  13k agent-steps  250k agent-steps/s  score 13  lifetime -  1:02:05 left"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_terminal(monkeypatch, encoding):
    terminal = Terminal(io.BytesIO(), encoding)
    for name, value in {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(dashboard, "monotonic", lambda: 0)
    handler = logging.StreamHandler()
    monkeypatch.setattr(logging.getLogger("forge"), "handlers", [handler])
    with Dashboard("[bold]title") as board:
        for update in range(1, 1001):
            board.show(metrics(update), 0.5, None)
        logging.getLogger("forge.trainer").warning("realm [1] died")
    assert handler.stream is terminal
    terminal.seek(0)
    text = terminal.read()
    assert set(re.findall(r"update ([\d,]+)", text)) == {"1", "1,000"}
    assert "\x1b[2Krealm [1] died\n" in text  # the display was erased to make room
    for expected in ("[bold]title", "[/red]7", "and 22 more", "125", "50%"):
        assert expected in text
    assert re.search(r"▁[▁-█]{30}█|_[-_.=*#]{30}#", text)
