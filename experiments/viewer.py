"""Draw the viewer's pictures in docs/images, from replays in a browser.

python -m experiments.viewer --smax RUN --survival RUN      (needs playwright, and chromium on PATH)

The first run is of smax:2s3z, and the second of the survival world with combat. One is enough.
"""

import argparse
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import forge

PICTURES_PER_TICK, MILLISECONDS, HOLD_MILLISECONDS = 2, 90, 1800
SHOWN_TICK, SURVIVAL_TICKS, COLOURS = 300, 30, 56

# The page stands still, and only `ADVANCE` lets its time pass.
FREEZE = """() => {
  const [source, draw] = [viewer.source, viewer.draw.bind(viewer)];
  source.advance = viewer.draw = () => {};
  window.pass = draw;
}"""
ADVANCE = """([time, progress]) => {
  if (viewer.source.time !== time) viewer.source.seek(time);
  viewer.progress = 1;
  pass(0.15);
  viewer.progress = progress;
  viewer.stage.stale = true;
  pass(0);
}"""
# The first and the last frame of the shortest episode that is won.
WON = """() => {
  const ends = viewer.source.streams[0].map((_, time) => viewer.source.read(time).verdict);
  const start = (last) => ends.slice(0, last).findLastIndex(Boolean) + 1;
  const won = ends.flatMap((one, last) => (one.startsWith("Won") ? [[start(last), last]] : []));
  return won.sort((a, b) => a[1] - a[0] - b[1] + b[0])[0];
}"""
# Among the agents that live from the first frame to the last, the one with the most company.
SELECT = """([first, last]) => {
  const end = viewer.source.read(last);
  viewer.source.seek(first);
  const marks = [...viewer.frame.scene.agents.values()];
  const company = (a) => marks.filter((b) => Math.hypot(a.x - b.x, a.y - b.y) < 14).length;
  const lasts = ({ key }) => end.alive[key] && end.life[key] === viewer.frame.life[key];
  viewer.select(marks.filter(lasts).sort((a, b) => company(b) - company(a))[0].key);
}"""


def open_replay(page: Page, run: str, title: str, ticks: int, size: tuple[int, int]) -> None:
    page.set_viewport_size({"width": size[0], "height": size[1]})
    with tempfile.TemporaryDirectory() as folder:
        forge.replay(run, ticks=ticks).save(file := Path(folder, "replay.html"))
        page.goto(file.as_uri())
        page.wait_for_function("() => window.viewer?.source")
    page.evaluate(FREEZE)
    page.evaluate("title => document.getElementById('title').textContent = title", title)


def screenshot(page: Page) -> Image.Image:
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def film(page: Page, first: int, last: int, file: Path, holds: bool) -> None:
    stills = []
    for time in range(first + 1, last + 1):
        for part in range(PICTURES_PER_TICK):
            page.evaluate(ADVANCE, [time, (part + 1) / PICTURES_PER_TICK])
            stills.append(screenshot(page))
    sample = Image.fromarray(np.concatenate(stills[:: -(len(stills) // 4)]))
    palette = sample.quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=4)
    start, *rest = (one.quantize(palette=palette, dither=Image.Dither.NONE) for one in stills)
    durations = [MILLISECONDS] * len(rest) + [HOLD_MILLISECONDS if holds else MILLISECONDS]
    start.save(file, save_all=True, append_images=rest, duration=durations, loop=0)
    print(f"{file}: {len(stills)} pictures, {file.stat().st_size / 1e6:.2f} MB")


def draw_smax(page: Page, run: str, out: Path) -> None:
    open_replay(page, run, "SMAX 2s3z", 400, (780, 400))
    page.add_style_tag(content="footer, h2, .clock, #tables, #note { display: none }")
    first, last = page.evaluate(WON)
    page.evaluate(SELECT, [first, last])
    page.evaluate("viewer.fit()")
    film(page, first, last, out / "smax.gif", holds=True)


def draw_survival(page: Page, run: str, out: Path) -> None:
    last = SHOWN_TICK + SURVIVAL_TICKS
    open_replay(page, run, "survival", last, (1200, 840))
    page.evaluate(SELECT, [SHOWN_TICK, last])
    page.evaluate("viewer.fit()")
    page.evaluate(ADVANCE, [SHOWN_TICK, 1])
    screenshot(page).save(out / "viewer.png", optimize=True)

    # The view stands still, since a GIF stores only what changes.
    page.set_viewport_size({"width": 1040, "height": 640})
    page.evaluate("""() => {
      const { x, y } = viewer.moment().agents.get(viewer.selected);
      const { left, top, right, bottom } = viewer.frame.scene.focus;
      const inside = (at, low, high) => Math.round(Math.max(low, Math.min(at, high)));
      viewer.stage.look({
        scale: 22, x: inside(x, left + 16, right - 16), y: inside(y, top + 13, bottom - 13) });
    }""")
    film(page, SHOWN_TICK, last, out / "survival.gif", holds=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smax", metavar="RUN")
    parser.add_argument("--survival", metavar="RUN")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/images")
    arguments = parser.parse_args()
    if not (arguments.smax or arguments.survival):
        parser.error("give --smax RUN, --survival RUN or both")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        page = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu"]
        ).new_page()
        for run, draw in (arguments.smax, draw_smax), (arguments.survival, draw_survival):
            if run:
                draw(page, run, arguments.out)


if __name__ == "__main__":
    main()
