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

from forge import Config, replay
from forge.display.camera import Camera
from forge.display.live import LiveFeed
from forge.display.seat import Seat
from forge.play.watched_match import WatchedMatch
from forge.view.watching import broadcast, record_page
from tests.view.worlds import MARKUP, Nim, Walk


def until(page, condition):
    page.wait_for_function(f"() => {condition}")


def says(page, element, words):
    page.wait_for_function(
        "([id, words]) => document.getElementById(id).textContent.includes(words)",
        arg=[element, words],
    )


def seek(page, time):
    page.locator("#time").fill(str(time))
    until(page, f"viewer.source.time === {time} && !viewer.isNew")


def at_tick(page, tick):
    until(page, f"window.viewer?.frame?.tick === {tick} && !viewer.isNew")


def table(page, name):
    return [row.locator("td, th").all_text_contents() for row in page.locator(f"#{name} tr").all()]


def first_row(page):
    return dict(zip(*table(page, "populations")[:2], strict=True))


def bars(page):
    return [int(text) for text in page.locator("#bars b").all_inner_texts()]


def click_agent(page, slot):
    """Click where an agent stands, and give the slot that was selected."""
    until(page, "window.viewer?.progress === 1")
    x, y = page.evaluate(
        """slot => {
          const [{ x, y, scale, canvas }, place] = [viewer.stage, viewer.moment().agents.get(slot)];
          return [canvas.clientWidth / 2 + (place.x - x) * scale,
                  canvas.clientHeight / 2 + (place.y - y) * scale];
        }""",
        slot,
    )
    page.mouse.click(x, y)
    page.wait_for_selector("#agent")
    return page.evaluate("viewer.selected")


def open_replay(page, watched, folder, ticks):
    file = Path(folder, "replay.html")
    file.write_text(record_page(watched, ticks))
    page.context.set_offline(True)
    page.goto(file.as_uri())
    until(page, "window.viewer?.source")


@contextlib.contextmanager
def playing(watched, port=0, seat=None):
    done, match = threading.Event(), watched.match
    feed = LiveFeed(Camera(watched.names, watched.title), port, True, done.is_set, seat=seat)

    def play():
        while True:
            feed.on_tick(match.env, watched.population, watched.actions, match.inspect)
            if done.is_set():
                return
            watched.tick(steer=seat and seat.steer)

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
        tick = page.evaluate("viewer.frame.tick")
        page.click("#step")
        until(page, f"viewer.frame.tick === {tick + 1}")
        page.wait_for_timeout(300)
        assert page.inner_text("#tick") == str(tick + 1)

        world = watched.match.env.snapshot()
        slot = click_agent(page, 3)
        assert (world["row"][slot], world["column"][slot]) == (world["row"][3], world["column"][3])
        assert bars(page) == [world[name][slot] for name in ("health", "food", "water")]
        assert page.inner_text("#age") == str(world["age"][slot])
        values, probabilities = watched.match.inspect()
        assert float(page.inner_text("#value")) == pytest.approx(values[slot], rel=0.01)
        percents = [int(text[:-1] or 0) for text in page.locator(".branch b").all_inner_texts()]
        assert percents == np.rint(100 * probabilities[slot]).tolist()

        page.select_option("#speed", "30")
        page.click("#pause")
        until(page, f"viewer.frame.tick > {tick + 3}")
        assert feed.controls.speed == 30
    until(page, "document.getElementById('status').textContent.includes('stopped')")


def test_replay_plays_offline_and_ends_in_the_worlds_state(page, run, tmp_path):
    with WatchedMatch([run], Config()) as watched:
        watched.title = watched.names[0] = MARKUP
        open_replay(page, watched, tmp_path, 60)
        world, stats = watched.match.env.snapshot(), watched.match.take_stats()
    until(page, "window.viewer?.frame?.tick >= 2")
    page.click("#pause")
    assert page.inner_text("#pause") == "Play"
    seek(page, 60)
    places = page.evaluate("[...viewer.frame.scene.agents.values()].map(({ x, y }) => [y, x])")
    assert places == np.stack([world["row"], world["column"]], 1).tolist()
    assert page.evaluate("[...viewer.stage.ground.tiles]") == world["tiles"].ravel().tolist()
    assert first_row(page)["deaths"] == str(int(stats["deaths"][0, 0]))
    assert page.text_content("#title") == first_row(page)["population"] == MARKUP
    assert page.locator("img").count() == 0

    seek(page, 9)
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
            until(page, "window.viewer?.picture?.width === 600 && viewer.frame.tick === 3")
            page.context.set_offline(False)
            page.goto(feed.url)
            until(page, "window.viewer?.picture?.width === 600")
            says(page, "reward", "1")


def barren():
    """Nothing to eat: every life starves in its 36th tick."""
    return Config(agents=2, populations=2, env_kwargs={"map": np.zeros((5, 5), int).tolist()})


def test_a_followed_agent_is_kept_past_its_death_and_before_its_birth(page, tmp_path):
    with WatchedMatch(["random"], barren()) as watched:
        open_replay(page, watched, tmp_path, 120)
    seek(page, 40)
    slot = click_agent(page, 1)
    seek(page, 120)  # by then another has died in its slot
    assert page.inner_text("#fate") == "Died at tick 72 (starved)."
    assert (
        bars(page) == [2, 0, 0] and page.inner_text("#age") == "36" and page.is_hidden("#actions")
    )
    seek(page, 72)
    page.click("#back")
    until(page, f"viewer.selected === {slot} && !viewer.isNew")
    assert page.is_hidden("#fate") and page.inner_text("#age") == "35"
    seek(page, 3)
    assert page.inner_text("#fate") == "Not born until tick 36." and bars(page) == []
    seek(page, 50)
    assert page.inner_text("#age") == "14"
    page.keyboard.press("Escape")
    page.wait_for_selector("#agent", state="hidden")


def test_the_table_waits_for_deaths_and_tells_alike_names_apart(page, tmp_path):
    with WatchedMatch(["random"], barren()) as watched:
        watched.names = [f"survival_baseline_seed{seed}" for seed in (0, 1)]
        open_replay(page, watched, tmp_path, 40)
    seek(page, 40)
    assert first_row(page) == {
        "population": "…seed0",
        "alive": "1",
        "deaths": "1",
        "lifetime": "",
        "return": "-1",
    }
    assert "waits" in page.inner_text("#caption")


def test_the_panel_stays_in_view_beside_40_populations(page, tmp_path):
    with WatchedMatch(["random"], Config(agents=40, populations=40)) as watched:
        open_replay(page, watched, tmp_path, 1)
    click_agent(page, 7)
    box = page.locator("#agent").bounding_box()
    assert box["y"] + box["height"] < 600 and len(table(page, "populations")) == 41


def test_a_click_on_a_shared_cell_takes_the_agent_on_top(page, tmp_path):
    with WatchedMatch(["random"], Config(env=Walk)) as watched:
        open_replay(page, watched, tmp_path, 1)
    seek(page, 0)
    assert click_agent(page, 0) == 1
    page.keyboard.press("[")
    assert page.evaluate("viewer.moment().stacked(viewer.selected).map(one => one.key)") == [1, 0]
    assert click_agent(page, 1) == 0


@pytest.mark.parametrize("draws", [True, False])
def test_any_agent_is_followed_to_the_last_position_and_names_stay_text(page, tmp_path, draws):
    config = Config(env=Walk, env_kwargs={"name": MARKUP, "draws": draws})
    with WatchedMatch(["random"], config) as watched:
        open_replay(page, watched, tmp_path, 7)
        steps = int(watched.match.env.infos[f"episode/{MARKUP}"][0])
    seek(page, 6)
    total = int(page.evaluate("viewer.frame.infos[1][1]"))
    assert page.inner_text("#verdict") == f"Episode over, with a return of {10 + total}"
    assert table(page, "sides")[1] == [MARKUP, *[str(10 + total)] * 2]
    assert table(page, "infos")[1:] == [["length", "6", "6"], [MARKUP, *[str(total)] * 2]]
    returns = []
    for slot in range(2):
        page.select_option("#agents", label=f"{MARKUP}{slot}")
        until(page, "!viewer.isNew")
        returns.append(int(page.inner_text("#return")))
        assert bars(page) == [returns[-1] - 10] * draws
    assert sum(returns) == 20 + total
    seek(page, 8)
    assert page.is_hidden("#verdict") and table(page, "sides")[1][1] == str(steps)
    assert page.locator(".branch span").all_inner_texts() == ["stay", "right", MARKUP]
    assert page.inner_text("#action") in ("stay", "right", MARKUP)
    assert (page.inner_text("#words") == MARKUP) == draws and page.locator("img").count() == 0


def test_a_person_plays_a_game_of_turns_and_wins(page):
    with WatchedMatch(["random"], Config(env=Nim, env_kwargs={"sticks": 3, "most": 1})) as watched:
        seat = Seat(watched.match.env, "a")
        watched.name_seat(seat.slot, "you")
        with playing(watched, seat=seat) as feed:
            page.goto(feed.url)
            page.select_option("#speed", "60")
            says(page, "prompt", "Your move")
            assert page.locator(".branch kbd").all_inner_texts() == ["1", "2", "3"]
            page.keyboard.press("2")
            says(page, "prompt", '"take 2" is not legal now.')
            page.keyboard.press("1")
            at_tick(page, 2)
            page.select_option("#speed", "1")
            page.click(".branch button")
            says(page, "verdict", "a wins")
            assert page.evaluate("viewer.frame.scene.things") == []
            assert [row[0] for row in table(page, "sides")[1:]] == ["ayou", "bplayer"]


def test_a_person_plays_turn_by_turn_and_then_in_real_time(page):
    with WatchedMatch(["random"], Config(env=Walk)) as watched:
        seat = Seat(watched.match.env, "walker1", turns=True)
        with playing(watched, seat=seat) as feed:
            page.goto(feed.url)
            page.select_option("#speed", "8")
            for tick, key in enumerate(["ArrowRight", ".", "ArrowRight"]):
                at_tick(page, tick)
                page.keyboard.press(key)
            at_tick(page, 3)
            assert (page.inner_text("#action"), page.inner_text("#return")) == ("right", "2")
            page.uncheck("#turns")
            says(page, "verdict", "Episode over")
            assert (page.inner_text("#action"), page.inner_text("#return")) == ("stay", "12")
            says(page, "prompt", "Make a move to start")


def test_a_replay_plays_in_the_frame_that_a_notebook_gets(page):
    page.set_content(replay("random", config=Config(env=Nim), ticks=3)._repr_html_())
    page.frames[1].wait_for_function("() => window.viewer?.frame?.tick >= 1")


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
        assert not paused or page.evaluate("viewer.frame.tick") == tick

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
from forge.display.controls import Controls
from forge.display.server import Viewer
print(Viewer(Controls(), 0).url, flush=True)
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
        until(page, "viewer.frame?.tick > 1")
        page.click("#pause")
        until(page, "viewer.controls.paused")
    says(page, "status", "stopped")


@pytest.mark.parametrize(("error", "words"), [(None, "finished"), (KeyError, "error")])
def test_a_live_page_gets_the_last_tick_and_why_it_was_the_last(page, error, words):
    with WatchedMatch(["random"], barren()) as watched, contextlib.suppress(KeyError):
        feed = LiveFeed(Camera(watched.names, watched.title), 0, needs_page=True)
        with contextlib.closing(feed):
            feed.controls.obey({"speed": 0})
            page.goto(feed.url)
            until(page, "window.viewer?.source?.server")
            broadcast(watched, feed, 3)
            if error:
                raise error
    says(page, "status", words)
    assert page.evaluate("viewer.frame.tick") == 3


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
    for _ in range(5):
        smith.run()
    page.wait_for_timeout(50)
    smith.step()
    says(page, "fate", "Died at tick 36 (starved).")
    assert "last health" in page.inner_text("#bars") and page.inner_text("#age") == ""
    smith.close()
    says(page, "status", "finished")
