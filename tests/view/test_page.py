"""The page, in headless Chromium."""

import contextlib
import signal
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

from forge import Config
from forge.display.live import LiveFeed
from forge.play.watched_match import WatchedMatch
from forge.view.watching import broadcast, record

MARKUP = "</script><img src=x onerror=alert(1)>"


def until(page, condition):
    page.wait_for_function(f"() => {condition}")


def says(page, element, words):
    page.wait_for_function(
        "([id, words]) => document.getElementById(id).textContent.includes(words)",
        arg=[element, words],
    )


def seek(page, tick):
    page.locator("#time").fill(str(tick))
    until(page, f"document.getElementById('tick').textContent === '{tick}' && !viewer.isNew")


def first_row(page):
    cells = page.locator("#populations tr").first.locator("td").all_text_contents()
    return dict(zip(page.locator("th").all_inner_texts(), cells, strict=True))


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


def open_replay(page, watched, folder, ticks):
    file = Path(folder, "replay.html")
    file.write_bytes(record(watched, file, ticks))
    page.context.set_offline(True)
    page.goto(file.as_uri())
    until(page, "window.viewer?.source")


@contextlib.contextmanager
def playing(watched, port=0):
    done, match = threading.Event(), watched.match
    feed = LiveFeed(watched.names, watched.title, port, True, done.is_set)

    def play():
        while not done.is_set():
            match.tick()
            feed.on_tick(match.env, watched.population, match.inspect)

    thread = threading.Thread(target=play)
    thread.start()
    try:
        yield feed
    finally:
        done.set()
        thread.join()
        feed.close()


def test_live_page_advances_pauses_steps_and_selects(page, run):
    with WatchedMatch([run], Config()) as watched, playing(watched) as feed:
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

        world = watched.match.env.snapshot()
        slot = click_agent(page, 3)
        assert (world["row"][slot], world["column"][slot]) == (world["row"][3], world["column"][3])
        for name in "health", "food", "water", "age":
            assert page.inner_text(f"#{name}") == str(world[name][slot])
        values, probabilities = watched.match.inspect()
        assert float(page.inner_text("#value")) == pytest.approx(values[slot], rel=0.01)
        percents = [int(text[:-1]) for text in page.locator(".branch b").all_inner_texts()]
        assert percents == np.rint(100 * probabilities[slot]).tolist()

        page.select_option("#speed", "30")
        page.click("#pause")
        until(page, f"viewer.frame.tick[0] > {tick + 3}")
        assert feed.controls.speed == 30
    until(page, "document.getElementById('status').textContent.includes('stopped')")


def test_replay_plays_offline_and_ends_in_the_worlds_state(page, run, tmp_path):
    with WatchedMatch([run], Config()) as watched:
        watched.title = watched.names[0] = MARKUP
        open_replay(page, watched, tmp_path, 200)
        world, stats = watched.match.env.snapshot(), watched.match.take_stats()
    until(page, "window.viewer?.frame?.tick[0] >= 2")
    page.click("#pause")
    assert page.inner_text("#pause") == "Play"
    page.locator("#time").fill("200")
    until(page, "document.getElementById('tick').textContent === '200'")
    for key in world.keys() - {"team", "damage"}:
        assert shown(page, key) == world[key].ravel().tolist(), key
    assert shown(page, "population") == world["team"].tolist()
    assert shown(page, "ends") == stats["deaths"][0].tolist()
    assert page.text_content("#title") == page.text_content("td") == MARKUP
    assert page.locator("img").count() == 0

    page.locator("#time").fill("9")
    assert page.evaluate("viewer.overlay.visits.reduce((a, b) => a + b)") == 10 * 16
    for overlay in "visits", "value":
        page.select_option("#overlay", overlay)
        until(page, f"viewer.overlay.painted === '{overlay}'")
        assert float(page.inner_text("#low")) < float(page.inner_text("#high"))
        assert overlay.removesuffix("s") in page.inner_text("#scale-title").lower()
        # Nobody has stood in the corner, and it gets the colour that the key shows for that.
        pixel = "viewer.overlay.canvas.getContext('2d').getImageData(0, 0, 1, 1).data"
        corner = page.evaluate(f"[...{pixel}]")
        key = page.locator("#blank").evaluate(r"i => i.style.background.match(/\d+/g).map(Number)")
        assert corner[:3] == pytest.approx(key, abs=2) and np.ptp(key) < 20 and corner[3] > 150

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
    with WatchedMatch(["random"], Config(env="gym:CartPole-v1")) as watched:
        open_replay(page, watched, tmp_path, 3)
        with playing(watched) as feed:
            until(page, "window.viewer?.picture?.width === 600 && viewer.frame.tick[0] === 3")
            page.context.set_offline(False)
            page.goto(feed.url)
            until(page, "window.viewer?.picture?.width === 600")
            assert page.locator("th").all_inner_texts()[-1] == "return"


def barren():
    """Nothing to eat: every life starves in its 36th tick."""
    return Config(agents=2, populations=2, env_kwargs={"map": np.zeros((5, 5), int).tolist()})


def test_a_followed_agent_is_kept_past_its_death_and_before_its_birth(page, tmp_path):
    with WatchedMatch(["random"], barren()) as watched:
        open_replay(page, watched, tmp_path, 120)
    seek(page, 40)
    slot = click_agent(page, 1)
    seek(page, 120)  # by then another has died in its slot
    assert page.inner_text("#fate") == "Died of hunger at tick 72. Its last stores:"
    stores = [page.inner_text(f"#{name}") for name in ("health", "food", "water", "age")]
    assert stores == ["2", "0", "0", "35"] and page.is_hidden("#actions")
    seek(page, 72)
    page.click("#back")
    until(page, f"viewer.selected === {slot} && !viewer.isNew")
    assert page.is_hidden("#fate") and page.inner_text("#age") == "35"
    seek(page, 3)
    assert page.inner_text("#fate") == "Not born until tick 36." and page.is_hidden("#vitals")
    seek(page, 50)
    assert page.inner_text("#age") == "14"
    page.keyboard.press("Escape")
    page.wait_for_selector("#agent", state="hidden")


def test_the_table_waits_for_deaths_and_tells_alike_names_apart(page, tmp_path):
    with WatchedMatch(["random"], barren()) as watched:
        watched.names = [f"survival_baseline_seed{seed}" for seed in (0, 1)]
        open_replay(page, watched, tmp_path, 512)
    seek(page, 40)
    assert first_row(page) == {"population": "…seed0", "alive": "1", "deaths": "1", "lifetime": ""}
    assert "waits" in page.inner_text("#caption")
    seek(page, 512)
    assert first_row(page)["lifetime"] == f"{512 / 14:.1f}" and page.is_hidden("#caption")


def test_the_table_of_a_game_with_episodes(page, tmp_path):
    with WatchedMatch(["random"], Config(env="mpe:simple_spread")) as watched:
        open_replay(page, watched, tmp_path, 30)
    seek(page, 24)
    row = first_row(page)
    assert [row[key] for key in ("finished", "lifetime", "return")] == ["0", "24.0", ""]
    seek(page, 30)
    row = first_row(page)
    assert row["lifetime"] == "25.0" and float(row["return"]) < 0 and "deaths" not in row


def test_keys_work_after_a_menu_and_no_zoom_is_undone(page, tmp_path):
    def settled_scale():
        page.wait_for_timeout(250)
        until(page, "Number.isInteger(viewer.stage.scale)")
        return page.evaluate("viewer.stage.scale")

    with WatchedMatch(["random"], Config(agents=8)) as watched:
        open_replay(page, watched, tmp_path, 50)
    seek(page, 10)
    for key, tick, paused in ("ArrowRight", 11, True), ("ArrowLeft", 10, True), (" ", 10, False):
        page.focus("#speed")
        page.select_option("#speed", "1")
        page.keyboard.press(key)
        controls = page.evaluate("viewer.controls")
        assert controls == {"paused": paused, "speed": 1}
        assert not paused or shown(page, "tick") == [tick]

    fitted = settled_scale()
    page.mouse.move(200, 200)
    page.mouse.wheel(0, -4)
    until(page, f"viewer.stage.scale > {fitted}")
    assert settled_scale() == fitted + 1
    page.mouse.wheel(0, 5000)
    until(page, "viewer.stage.scale === 1")
    page.keyboard.press("+")
    assert settled_scale() == 2
    for key in "f", "F":
        page.keyboard.press("+")
        page.keyboard.press(key)
        assert settled_scale() == fitted


SERVER = """
import sys
from forge.display.server import Viewer
print(Viewer(0).url, flush=True)
sys.stdin.read()
"""


def test_the_page_says_what_became_of_its_server_and_finds_the_next(page):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:
        try:
            url = server.stdout.readline().strip()
            page.goto(url)
            until(page, "window.viewer?.source?.server")
            server.send_signal(signal.SIGSTOP)
            says(page, "status", "suspended")
            assert page.is_disabled("#pause")
            server.send_signal(signal.SIGCONT)
            says(page, "status", "Waiting for the first tick")
            assert page.is_enabled("#pause")
        finally:
            server.kill()
    says(page, "status", "killed")
    assert all(page.is_disabled(f"#{name}") for name in ("pause", "step", "speed"))

    with WatchedMatch(["random"], barren()) as watched, playing(watched, urlsplit(url).port):
        says(page, "status", "restarted")
        until(page, "viewer.frame?.tick[0] > 1")
        page.click("#pause")
        until(page, "viewer.controls.paused")
    says(page, "status", "stopped")


@pytest.mark.parametrize(("error", "words"), [(None, "finished"), (KeyError, "error")])
def test_a_live_page_gets_the_last_tick_and_why_it_was_the_last(page, error, words):
    with WatchedMatch(["random"], barren()) as watched, contextlib.suppress(KeyError):
        feed = LiveFeed(watched.names, watched.title, 0, needs_page=True)
        with contextlib.closing(feed):
            feed.controls.obey({"speed": 0})
            page.goto(feed.url)
            until(page, "window.viewer?.source?.server")
            broadcast(watched, feed, 3)
            if error:
                raise error
    says(page, "status", words)
    assert shown(page, "tick") == [3]


def test_render_says_what_it_shows_and_a_death_is_told_at_full_speed(page, native):
    world = {key: getattr(barren(), key) for key in ("agents", "populations", "env_kwargs")}
    smith = native(render=True, ray="default", updates=10, **world)
    page.goto(smith.render(port=0))
    page.select_option("#speed", "0")
    until(page, "window.viewer?.controls.speed === 0")
    smith.run()
    page.wait_for_timeout(50)  # so that the next tick is due a frame
    smith.step()
    says(page, "note", "Update 1 after 32 agent-steps\n10% of the budget")
    assert page.inner_text("#title") == smith.run_dir.name
    assert "Training on survival, world 1 of 2" in page.inner_text("#note")
    click_agent(page, 0)
    for _ in range(6):
        smith.run()
    page.wait_for_timeout(50)
    smith.step()
    says(page, "fate", "Died of hunger at tick 36.")
    smith.close()
    says(page, "status", "finished")
