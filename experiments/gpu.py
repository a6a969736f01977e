"""Speed, memory and learning on one GPU, and the same machine's cores against one of them.

    python -m experiments.gpu [default] [recurrent] [cores]
    python -m experiments.gpu --device cpu --envs 4 --seconds 2    # only to try the script

Seconds count by the wall clock from the start of the first update, without the evaluations.
"""

import argparse
import gc
import time

import torch

from configs import LargeGPU
from experiments.common import hardware, in_turns, one_core, scratch_runner, show, speed
from forge import Config
from forge.machine import usable_cores

LIFETIME = 165
RECURRENT_WIDTH = 152
"""It gives each population about 150,000 parameters."""
WORLDS_PER_CORE = 32


def default(config: Config, seconds: float) -> None:
    """Train until the lifetime on unseen maps is reached. It is evaluated 30 times at most."""
    with scratch_runner(config) as smith:
        spent, lifetimes = 0.0, {}
        while spent < seconds and max(lifetimes.values(), default=0) < LIFETIME:
            started = time.perf_counter()
            speed(smith, max(1, seconds / 30))
            spent += time.perf_counter() - started
            lifetimes[round(spent, 1)] = smith.evaluate()["lifetime"]
        reached = next((at for at, lifetime in lifetimes.items() if lifetime >= LIFETIME), None)
        figures = {"steps_per_s": speed(smith, min(5, seconds)), "gb": card_gigabytes(config)}
    show("default", **figures, seconds_to_lifetime=reached, lifetime_by_second=lifetimes)


def recurrent(config: Config, seconds: float) -> None:
    config = config.replace(recurrent=True, hidden=RECURRENT_WIDTH, envs=max(1, config.envs // 2))
    with scratch_runner(config) as smith:
        for _ in range(2):  # the second update records the graphs
            smith.run()
        rate, size = speed(smith, min(10, seconds)), len(smith.pantheon.model[0])
        show("recurrent", steps_per_s=rate, parameters=size, gb=card_gigabytes(config))


def cores(config: Config, seconds: float) -> None:
    """Both sides have the same batch: the default one, and one that grows with the cores."""
    count, turn = usable_cores(), seconds / 15
    batches = Config().envs, WORLDS_PER_CORE * count
    for envs in sorted({max(count, min(batch, config.envs)) for batch in batches}):
        one, every = (Config(device="cpu", envs=envs, realms=realms) for realms in (1, count))
        with scratch_runner(one) as alone, scratch_runner(every) as together:
            pinned = one_core()(lambda: speed(alone, turn))
            slow, fast = in_turns(pinned, lambda: speed(together, turn), turns=5)
        show("cores", cores=count, envs=envs, one=slow, all=fast, ratio=fast / slow)


def card_gigabytes(config: Config) -> float | None:
    """torch's peak, and all else that the card holds: CUDA itself, kernels and graphs."""
    if config.device == "cpu":
        return None
    free, total = torch.cuda.mem_get_info()
    return (total - free - torch.cuda.memory_reserved() + torch.cuda.max_memory_reserved()) / 1e9


def main() -> None:
    parts = {"default": default, "recurrent": recurrent, "cores": cores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--envs", type=int, default=LargeGPU.envs)
    parser.add_argument("--seconds", type=float, default=30, help="the most that a part trains")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}")
    on_card = asked.device == "cuda" and asked.parts != ["cores"]
    if on_card and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device. --device cpu tries the script without one.")
    print(hardware(), torch.cuda.get_device_name() if on_card else "no GPU", sep=", ", flush=True)
    config = LargeGPU(ray="local", device=asked.device, on_device=True, envs=asked.envs)
    for name in asked.parts or parts:
        parts[name](config, asked.seconds)
        if on_card:
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    main()
