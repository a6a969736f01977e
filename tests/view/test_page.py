"""The page, in headless Chromium."""

import contextlib
import threading
from pathlib import Path

import numpy as np
import pytest

from forge import Config
from forge.show.performance import Performance
from forge.show.watching import record
from forge.view.live import LiveFeed

MARKUP = "</script><img src=x onerror=alert(1)>"


def until(page, condition):
    page.wait_for_function(f"() => {condition}")


def shown(page, field):
    return page.evaluate(f"[...viewer.frame.{field}]")


def click_agent(page, slot):
    """Click where an agent stands, and give the slot that was selected."""
    until(page, "viewer.progress === 1")
    x, y = page.evaluate(
        """slot => {
          const [{ x, y, scale, canvas }, place] = [viewer.stage, viewer.moment().place(slot)];
          return [canvas.clientWidth / 2 + (place[0] - x) * scale,
                  canvas.clientHeight / 2 + (place[1] - y) * scale];
        }""",
        slot,
    )
    page.mouse.click(x, y)
    page.wait_for_selector("#agent")
    return page.evaluate("viewer.selected")


def open_replay(page, performance, folder, ticks):
    file = Path(folder, "replay.html")
    file.write_bytes(record(performance, file, ticks))
    page.context.set_offline(True)
    page.goto(file.as_uri())


@contextlib.contextmanager
def playing(performance):
    done, match = threading.Event(), performance.match
    feed = LiveFeed(performance.names, performance.title, 0, True, done.is_set)

    def play():
        while not done.is_set():
            match.tick()
            feed.on_tick(match.env, performance.population, match.inspect)

    thread = threading.Thread(target=play)
    thread.start()
    try:
        yield feed
    finally:
        done.set()
        thread.join()
        feed.close()


def test_live_page_advances_pauses_steps_and_selects(page, run):
    with Performance([run], Config()) as performance, playing(performance) as feed:
        page.goto(feed.url)
        until(page, "Number(document.getElementById('tick').textContent) >= 2")
        page.click("#pause")
        until(page, "viewer.controls.paused")
        page.wait_for_timeout(300)
        (tick,) = shown(page, "tick")
        page.click("#step")
        until(page, f"viewer.frame.tick[0] === {tick + 1}")
        page.wait_for_timeout(300)
        assert page.inner_text("#tick") == str(tick + 1)

        world = performance.match.env.snapshot()
        slot = click_agent(page, 3)
        assert (world["row"][slot], world["column"][slot]) == (world["row"][3], world["column"][3])
        for name in "health", "food", "water", "age":
            assert page.inner_text(f"#{name}") == str(world[name][slot])
        values, probabilities = performance.match.inspect()
        assert float(page.inner_text("#value")) == pytest.approx(values[slot], rel=0.01)
        percents = [int(text[:-1]) for text in page.locator(".branch b").all_inner_texts()]
        assert percents == np.rint(100 * probabilities[slot]).tolist()

        page.select_option("#speed", "30")
        page.click("#pause")
        until(page, f"viewer.frame.tick[0] > {tick + 3}")
        assert feed.controls.speed == 30
    until(page, "document.getElementById('status').textContent.includes('stopped')")


def test_replay_plays_offline_and_ends_in_the_worlds_state(page, run, tmp_path):
    with Performance([run], Config()) as performance:
        performance.title = performance.names[0] = MARKUP
        open_replay(page, performance, tmp_path, 200)
        world, tally = performance.match.env.snapshot(), performance.match.take_tally()
    until(page, "window.viewer?.frame?.tick[0] >= 2")
    page.click("#pause")
    assert page.inner_text("#pause") == "Play"
    page.locator("#time").fill("200")
    until(page, "document.getElementById('tick').textContent === '200'")
    for key in world.keys() - {"team", "damage"}:
        assert shown(page, key) == world[key].ravel().tolist(), key
    assert shown(page, "population") == world["team"].tolist()
    assert shown(page, "deaths") == tally["deaths"][0].tolist()
    assert page.text_content("#title") == page.text_content("td") == MARKUP
    assert page.locator("img").count() == 0

    page.locator("#time").fill("9")
    assert page.evaluate("viewer.overlay.visits.reduce((a, b) => a + b)") == 10 * 16
    for overlay in "visits", "value":
        page.select_option("#overlay", overlay)
        until(page, f"viewer.overlay.painted === '{overlay}'")
        assert float(page.inner_text("#low")) < float(page.inner_text("#high"))

    slot = click_agent(page, 5)
    assert page.inner_text("#food") == str(shown(page, "food")[slot])
    scale = page.evaluate("viewer.stage.scale")
    page.mouse.wheel(0, -200)
    until(page, f"viewer.stage.scale > {scale}")
    page.mouse.down()
    page.mouse.move(5, 5)
    page.mouse.up()
    assert page.evaluate("[viewer.stage.following, viewer.selected]") == [False, slot]


def test_another_environment_is_shown_in_its_own_pictures(page, tmp_path):
    pytest.importorskip("pygame")
    with Performance(["random"], Config(env="gym:CartPole-v1")) as performance:
        open_replay(page, performance, tmp_path, 3)
        with playing(performance) as feed:
            until(page, "window.viewer?.picture?.width === 600 && viewer.frame.tick[0] === 3")
            page.context.set_offline(False)
            page.goto(feed.url)
            until(page, "window.viewer?.picture?.width === 600")
            assert page.locator("th").all_inner_texts()[-1] == "return"
