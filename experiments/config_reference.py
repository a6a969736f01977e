"""Write docs/reference/config.md from the fields of `forge.Config`.

Run `python experiments/config_reference.py` after changing a field. A test checks the page.
"""

import itertools
from pathlib import Path

from forge.config import Config, Setting

PAGE = Path(__file__).resolve().parent.parent / "docs/reference/config.md"

INTRODUCTION = """\
# Configuration

<!-- Written by experiments/config_reference.py from forge/config/fields.py. -->

Set a field in a subclass of `forge.Config`, as a keyword, or as a flag (`run_dir` is `--run-dir`).
Keywords and flags override the class.

```python
from forge import Config


class Small(Config):
    agents = 32  # an override needs no annotation
    heads: int = 4  # an annotated new name is a field of your own, and a flag
```

```sh
forge train --config path/file.py:Small --steps 5M --heads 8 --env-kwargs '{}'
```

- `--config` takes `configs.Chaos`, `package.module:Class` or `path/file.py:Class`.
- `1e6`, `1,000,000`, `1_000_000` and `1M` are the same number.
  The suffixes are `k`, `M` and `G` (or `B`).
- A time is in seconds, or has a unit: `90`, `90s`, `5m`, `2h`, `1d`.
- Given `env_kwargs` replace a class's. They join those of a saved run, unless `env` changes too.
- A switch is `--combat`, `--no-combat`, `--combat false` or `--combat off`.
  Dicts and lists are JSON. `--partners` also takes runs with spaces between.
- `none` clears a field that takes None.
- A field may be a `@property` of the subclass, computed from other fields when the run starts.
  A keyword, a flag and a saved run's value go before it.
- A misspelt field gets the nearest name, and an impossible value its range. Both exit with 2.

An [algorithm's own settings](../guides/algorithms.md), such as PPO's `clip`, are set
in the same three ways.
`forge train --algorithm NAME --help` lists them. One in a class's body is left out where the
algorithm lacks it, and a keyword or a flag is refused there.

## Where a value comes from

A run resolves its config once, and `smith.config` and each role's `config` then hold every value.
Each is the last of these that has one:

1. The table below. A first default is the built-in world's, and "elsewhere" is the table's own.
2. The [preset](../guides/environments.md#presets) of the world.
3. The `defaults` of the algorithm.
4. The preset's settings for that algorithm.
5. The saved run, if one is resumed or played.
6. What you gave: the class's body, then keywords and flags. It counts as given, and reaches the
   world, also where it equals a default.

Two defaults follow the run. The table's `envs` and `horizon` shrink for a world with many agents,
unless a world or an algorithm has tuned them. An algorithm's `anneal_steps` becomes the budget, if
that is in `steps` or `env_steps`; one that a world has tuned stays. A resume with a higher budget
keeps the saved schedule, unless you give `--anneal-steps`.

Before a run, reading a field gives what is known without making the world.
"""
HEAD = ["| Field | Default | Takes | Meaning |", "|---|---|---|---|"]


def page() -> str:
    """The text of the page, with a table for each topic."""
    lines = [INTRODUCTION.rstrip()]
    for topic, fields in itertools.groupby(Config.fields.items(), lambda pair: pair[1].topic):
        lines += ["", f"## {topic}", "", *HEAD, *(row(*pair) for pair in fields)]
    return "\n".join(lines) + "\n"


def row(name: str, setting: Setting) -> str:
    takes = setting.allowed + (", or None" if setting.optional else "")
    cells = (f"`{name}`", setting.defaults, takes, setting.help)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
