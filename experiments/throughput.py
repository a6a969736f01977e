"""How training speed and memory scale with cores and with size."""

from statistics import median

from experiments.common import in_turns, one_core, run_parts, scratch_runner, show, speed
from forge import Config
from forge.machine import tree_memory


def cores() -> None:
    with scratch_runner(Config(realms=1)) as one, scratch_runner(Config(realms=2)) as two:
        alone, both = in_turns(one_core()(lambda: speed(one, 2)), lambda: speed(two, 2), turns=9)
    show("cores", one_realm_on_one_core=alone, two_realms=both, ratio=both / alone)


def size() -> None:
    """The terrain of the large map, 190 x 190, has 10 times the area of 60 x 60."""
    base = Config()
    for name, config in {
        "default": base,
        "10x agents": base.replace(agents=1280, env_kwargs={"size": 210}),
        "10x worlds": base.replace(envs=10 * base.envs),
    }.items():
        with scratch_runner(config) as smith:
            lines = [smith.run() for _ in range(5)][2:]
            rate = median(line["agent_steps_per_s"] for line in lines)
            show(name, microseconds_per_step=1e6 / rate, memory_mb=tree_memory() / 1e6)


if __name__ == "__main__":
    run_parts(__doc__, {"cores": cores, "size": size})
