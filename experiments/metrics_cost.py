"""CPU time to log one update of 130 scalars, beside TensorBoard's own record writer."""

import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tensorboard.summary.writer.record_writer import RecordWriter

from forge.runs import events
from forge.runs.metrics import MetricsLog


def milliseconds(call: Callable[[], object], repeats: int = 300) -> float:
    start = time.process_time()
    for _ in range(repeats):
        call()
    return 1000 * (time.process_time() - start) / repeats


def main() -> None:
    values = {f"metric_{index}": 1 / (index + 3) for index in range(16)}
    metrics = {"update": 1, "agent_steps": 1, "populations": dict.fromkeys("01234567", values)}
    with tempfile.TemporaryDirectory() as run:
        log = MetricsLog(Path(run), 0, 0)
        print(f"MetricsLog.write, both files: {milliseconds(lambda: log.write(metrics)):.2f} ms")
        log.close()
    flat = {f"populations/{name}/{key}": 0.5 for name in "01234567" for key in values}
    event, stock = events.scalars(flat, 1), RecordWriter(io.BytesIO())
    print(f"Forge's checksum of the event: {milliseconds(lambda: events.crc32c(event)):.2f} ms")
    print(f"TensorBoard's record writer: {milliseconds(lambda: stock.write(event)):.2f} ms")


if __name__ == "__main__":
    main()
