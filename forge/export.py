"""Write a policy as one file that runs without Forge, and check it against the loaded agent."""

from collections.abc import Sequence
from typing import Any

from forge import cli
from forge.config import Setting

_MASK = Setting(bool, None, "take a mask of legal actions; unset, if the environment has masks")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("export", __doc__)
    parser.add_argument("run", help="RUN, RUN:best or RUN:UPDATE")
    parser.add_argument("--out", required=True, metavar="FILE", help="ending in .onnx or .pt2")
    parser.add_argument("--population", metavar="NAME", help="or its index (default: 0)")
    parser.add_setting("mask", _MASK)
    parser.add_world(over_run=True)
    parser.add_json()
    arguments = parser.read(argv)

    with cli.quiet_stdout():
        given = cli.world_config(arguments)

        from forge.play.export.exporting import export_policy

        population = 0 if arguments.population is None else arguments.population
        result = export_policy(arguments.run, arguments.out, population, given, mask=arguments.mask)
    if arguments.json:
        cli.print_json(result)
    else:
        _print_summary(result)
    return 0


def _print_summary(result: dict[str, Any]) -> None:
    name, size = result["population"], result["bytes"] / 1000
    print(f"{result['file']}: population '{name}', {size:,.0f} kB. A batch is {result['batch']}.")
    width = max(map(len, result["inputs"] | result["outputs"]))
    for side in "input", "output":
        for key, one in result[f"{side}s"].items():
            shape = ", ".join(map(str, one["shape"]))
            print(f"  {side:<7} {key:<{width}}  {one['dtype']} [{shape}]")
    ties = f", but for {result['ties']} ties between equal actions" if result["ties"] else ""
    print(
        f"It acts as the loaded agent does on {result['checked']:,} observations{ties}. "
        f"Largest relative error: {result['largest_error']:.1e}."
    )
    if others := [one for one in result["populations"] if one != name]:
        print(f"--population exports another: {', '.join(others)}.")


if __name__ == "__main__":
    cli.run(main)
