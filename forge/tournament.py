"""Merge the populations of several runs in shared worlds, and rank them."""

from collections.abc import Sequence

from forge import cli
from forge.config.fields import WORLD_FIELDS, Config
from forge.config.settings import Setting

_FLAGS = {
    "worlds": Setting(
        int, None, "worlds for each pair; 8, or 16 where seats are swapped", low=1, high=100_000
    ),
    "ticks": Setting(
        int, None, "stop each world here; else it plays 1000 and ends its episode", low=1
    ),
    "seed": Config.fields["seed"],
    "ray": Config.fields["ray"],
    "workers": Setting(
        int, None, "Ray actors that play; the usable cores when not given", low=1, high=10_000
    ),
}
# The entrants bring their own populations.
_WORLD_FIELDS = [name for name in WORLD_FIELDS if name != "populations"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("tournament", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help=cli.RUN_FORMS)
    parser.add_settings(_FLAGS)
    parser.add_world(_WORLD_FIELDS, over_run=True)
    parser.add_json()
    arguments = parser.read(argv)

    with cli.quiet_stdout():
        given = cli.world_config(arguments)

        from forge.arena import table, tournament

        result = tournament(arguments.runs, given, **cli.given(arguments, _FLAGS))
    if arguments.json:
        cli.print_json(result)
    else:
        print(table.as_text(result))
    return 0


if __name__ == "__main__":
    cli.run(main)
