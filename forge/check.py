"""Play an environment at random, and report its groups, sides, spaces, speed and violations."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from forge import cli
from forge.config import Config, Setting


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("check", __doc__)
    parser.add_world((*cli.WORLD_FIELDS, "envs"))
    parser.add_setting("ticks", Setting(int, 300, "most ticks to play", low=1))
    seconds = Setting(float, 10.0, "most seconds to play", above=0, is_time=True)
    parser.add_setting("seconds", seconds)
    parser.add_json()
    arguments = parser.read(argv)

    with cli.quiet_stdout():
        config = cli.world_config(arguments).replace(**cli.given(arguments, ["envs"]))
        result = examine(config, arguments.ticks, arguments.seconds)
    if arguments.json:
        cli.print_json(result)
    else:
        print("".join(f"{line}\n" for line in _summary(result)), end="", flush=True)
    for problem in result["problems"]:
        print(f"problem: {problem}", file=sys.stderr if arguments.json else sys.stdout)
    return 0 if result["ok"] else 2


def examine(config: Config, ticks: int = 300, seconds: float = 10.0) -> dict[str, Any]:
    """The findings as JSON values. Problems stop training too, and warnings do not.

    Training looks as closely at its own first 300 ticks. With `strict` off it only warns of an
    observation outside its Box, of lives and end flags that disagree, and of another future after
    `set_state`.
    """
    from forge.envs.checks import conformance
    from forge.envs.source import EnvSource

    def choose() -> tuple[EnvSource, int]:
        source = EnvSource(config)
        if source.needs_copies(source.config.envs):
            source.refuse_sharing()
        return source, min(2, source.config.envs)

    return conformance.examine(choose, ticks, seconds)


def _summary(result: dict[str, Any]) -> Iterator[str]:
    if not result["groups"]:
        return
    yield f"interface: {result['kind']}"
    for group in result["groups"]:
        yield "group: " + ", ".join(f"{name} x {size}" for name, size in group["teams"].items())
        yield f"  observations: {textwrap.shorten(group['observation_space'], 400)}"
        yield f"  actions: {group['action_space']}"
    sides = ", ".join(f"{name} x {len(agents)}" for name, agents in result["sides"].items())
    how = "" if result["declares_sides"] else " (a side for each team; --sides declares others)"
    yield f"sides: {textwrap.shorten(sides, 400)}{how}"
    if speed := result["agent_steps_per_s"]:
        yield f"speed: {speed:,.0f} agent-steps/s on one core"
    worlds = "1 world" if result["worlds"] == 1 else f"{result['worlds']} worlds"
    yield f"played: {result['ticks']} ticks in {worlds}; {result['lives_ended']} lives ended"
    if result.get("infos"):
        yield "infos: " + ", ".join(result["infos"])
    if result.get("global_state"):
        yield f"global state: {result['global_state']} numbers"
    yield "exact resume: " + ("yes" if result["can_save"] else f"no. {result['why_not_saved']}")
    yield from (f"warning: {warning}" for warning in result["warnings"])
    if result["ok"]:
        yield "No problems found."


if __name__ == "__main__":
    cli.run(main)
