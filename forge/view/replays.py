"""A replay as an object, which a notebook shows inline."""

import html
import os
from dataclasses import dataclass, field

from forge.config import Config, Setting
from forge.errors import UsageError
from forge.play.watched_match import WatchedMatch
from forge.runs.disk import replace_file, writable_file
from forge.runs.trust import trusting
from forge.training.blacksmith import as_config
from forge.view.watching import record_page

_TICKS = Setting(int, 200, "", low=1, high=100_000)


@dataclass(frozen=True)
class Replay:
    """The viewer with its frames, as one `page` of HTML that needs no server."""

    page: str = field(repr=False)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the page, as `forge.watch --record` does."""
        replace_file(writable_file(os.fspath(file), "save"), self.page.encode())

    def _repr_html_(self) -> str:
        # The sandbox keeps the page apart from the notebook and its server.
        return (
            f'<iframe sandbox="allow-scripts" title="Replay" srcdoc="{html.escape(self.page)}" '
            'style="width: 100%; height: 560px; border: 0; border-radius: 8px"></iframe>'
        )


def replay(
    *runs: str | os.PathLike[str],
    config: Config | type[Config] | None = None,
    ticks: int = 200,
    seed: int = 0,
    deterministic: bool = False,
    trust: bool = False,
) -> Replay:
    """Record `ticks` of one unseen world. As a cell's last value, the result plays in a notebook.

    `runs` are as `forge.watch` takes them: RUN, RUN:best, RUN:UPDATE, "random" or "forager".
    Several share the world. What `config` sets goes over the run's own settings. `ticks`
    may be up to 100,000, and the frames up to 1 GB, which is about 30,000 ticks of 128 agents.
    Numbers keep four digits, and odds whole percents.
    """
    if not runs or not all(isinstance(run, str | os.PathLike) for run in runs):
        raise UsageError("replay takes one or more runs' folders, such as trainer.run_dir.")
    ticks, seed = _TICKS.read("ticks", ticks), Config.fields["seed"].read("seed", seed)
    asked = trusting(as_config(config), trust)
    with WatchedMatch([os.fspath(run) for run in runs], asked, seed) as watched:
        return Replay(record_page(watched, ticks, deterministic))
