"""Measure the viewer, and draw the pictures in the README and in docs/viewer.md.

python experiments/viewer.py RUN [--out docs/images]      (needs playwright, and chromium on PATH)
"""

import argparse
import contextlib
import io
import shutil
import tempfile
import threading
import time
import timeit
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from forge import Config
from forge.display.live import LiveFeed
from forge.envs import pictures
from forge.envs.survival.picture import training_pictures
from forge.play.watched_match import WatchedMatch
from forge.view.watching import record

AGENTS, TICKS, SECONDS = 128, 1000, 3
SHOWN_TICK, GIF_TICKS, PICTURES_PER_TICK = 600, 30, 3
GIF_BYTES = 1_950_000
BARS = ("#e5484d", "#e0a526", "#2f8fe0")

# Counts only the screen refreshes in which the world was really drawn.
RATES = """async (seconds) => {
  const [draw, tick, start] = [viewer.stage.drawWorld, viewer.frame.tick[0], performance.now()];
  let drawn = 0;
  viewer.stage.drawWorld = (...parts) => (drawn++, draw.apply(viewer.stage, parts));
  await new Promise((done) => setTimeout(done, 1000 * seconds));
  viewer.stage.drawWorld = draw;
  const passed = (performance.now() - start) / 1000;
  return [drawn / passed, (viewer.frame.tick[0] - tick) / passed];
}"""
# Among the agents that live through the animation, one that is inland and has company.
SELECT = """([first, last]) => {
  viewer.source.seek(last);
  const lives = viewer.frame.life;
  viewer.source.seek(first);
  const { life, row, column } = viewer.frame;
  const away = (slot) => Math.hypot(row[slot] - viewer.stage.y, column[slot] - viewer.stage.x);
  const slots = [...life.keys()].filter((slot) => life[slot] === lives[slot]);
  const crowd = (a) => [...life.keys()].filter(
    (b) => Math.abs(row[a] - row[b]) < 12 && Math.abs(column[a] - column[b]) < 16).length;
  viewer.select(slots.sort((a, b) => crowd(b) - away(b) - crowd(a) + away(a))[0] ?? 0);
}"""
POSE = """([tick, progress]) => {
  if (viewer.source.time !== tick) viewer.source.seek(tick);
  viewer.progress = progress;
  viewer.stage.stale = true;
  Object.getPrototypeOf(viewer).draw.call(viewer, 0);
}"""


def processor_seconds() -> float:
    """Used by this process and the browser's."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in family)


def print_rates(page: Page, what: str) -> None:
    page.wait_for_function("() => window.viewer?.frame?.tick[0] > 8")
    for speed in "8", "60":
        page.select_option("#speed", speed)
        start = processor_seconds()
        frames, ticks = page.evaluate(RATES, SECONDS)
        cost = (processor_seconds() - start) / (frames * SECONDS)
        print(
            f"{what} at speed {speed}: {frames:.0f} frames/s, {ticks:.0f} ticks/s, "
            f"{cost * 1e3:.0f} ms of processor time a frame, load {psutil.getloadavg()[0]:.1f}"
        )


def measure_live(page: Page, watched: WatchedMatch) -> None:
    match, done = watched.match, threading.Event()
    with contextlib.closing(LiveFeed(watched.names, watched.title, 0)) as feed:
        player = watched.population
        idle = timeit.timeit(lambda: feed.on_tick(match.env, player, match.inspect), number=10_000)
        print(f"on_tick with no page open: {idle * 100:.1f} microseconds")

        def play() -> None:
            while not done.is_set():
                match.tick()
                feed.on_tick(match.env, watched.population, match.inspect)

        page.goto(feed.url)
        thread = threading.Thread(target=play)
        thread.start()
        try:
            print_rates(page, "live")
        finally:
            done.set()
            thread.join()


def screenshot(page: Page) -> Image.Image:
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def draw_pictures(page: Page, out: Path) -> None:
    page.evaluate("tick => { viewer.source.seek(tick); viewer.draw = () => {}; }", SHOWN_TICK)
    page.evaluate("viewer.setControls({paused: false, speed: 8}); viewer.source.advance = () => {}")
    page.evaluate(SELECT, [SHOWN_TICK - 1, SHOWN_TICK + GIF_TICKS])
    page.evaluate("viewer.fit()")
    page.evaluate(POSE, [SHOWN_TICK, 1])
    screenshot(page).save(out / "viewer.png", optimize=True)

    # The camera stands still, since a GIF stores only what changes.
    page.set_viewport_size({"width": 1040, "height": 704})
    page.evaluate("""() => {
      const [x, y] = viewer.moment().place(viewer.selected);
      const { left, top, right, bottom } = viewer.terrain.land(viewer.frame.tiles);
      const inside = (at, low, high) => Math.round(Math.max(low, Math.min(at, high)));
      viewer.stage.look({
        scale: 18, x: inside(x, left + 18, right - 18), y: inside(y, top + 17, bottom - 17) });
    }""")
    stills = []
    for index in range(GIF_TICKS * PICTURES_PER_TICK):
        tick, part = divmod(index, PICTURES_PER_TICK)
        page.evaluate(POSE, [SHOWN_TICK + 1 + tick, (part + 1) / PICTURES_PER_TICK])
        stills.append(screenshot(page))
    # Small things would lose their colours to the land's, unless they get room in the sample.
    swatches = pictures.rgb((*pictures.POPULATIONS, *pictures.ATTACKS, *BARS)).repeat(20, 0)
    sample = np.concatenate([stills[0], swatches[:, None].repeat(stills[0].width, 1)])
    colours = Image.fromarray(sample).quantize(128, kmeans=1)
    first, *rest = (p.quantize(palette=colours, dither=Image.Dither.NONE) for p in stills)
    file = out / "survival.gif"
    while True:
        first.save(file, save_all=True, append_images=rest, duration=60, loop=0)
        if (size := file.stat().st_size) <= GIF_BYTES:
            break
        rest = rest[: len(rest) * GIF_BYTES // size]
    print(f"{file.name}: {1 + len(rest)} pictures, {size / 1e6:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/images")
    parser.add_argument("--no-pictures", action="store_true", help="only measure")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with (
        WatchedMatch([arguments.run], Config(agents=AGENTS)) as watched,
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
    ):
        file, start = Path(folder, "replay.html"), time.perf_counter()
        size = file.write_bytes(record(watched, file, TICKS))
        seconds = time.perf_counter() - start
        print(f"replay, {TICKS} ticks of {AGENTS} agents: {size / 1e6:.2f} MB in {seconds:.1f} s")
        cost = min(timeit.repeat(lambda: training_pictures(watched.match.env), number=1))
        print(f"training_pictures: {cost * 1e3:.1f} ms")

        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        page = browser.new_page(viewport={"width": 1200, "height": 800})
        measure_live(page, watched)
        page.goto(file.as_uri())
        print_rates(page, "replay")
        if not arguments.no_pictures:
            draw_pictures(page, arguments.out)


if __name__ == "__main__":
    main()
