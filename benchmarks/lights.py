"""Measure our time and memory for each light and step, on grids of 9 and of 90 lights."""

import multiprocessing
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.figures import spread
from benchmarks.training import LocalTrainer, composed
from tests.helpers import scenarios

GRIDS = ((3, 3), (9, 10))
REPEATS = 5


def grid(folder, columns, rows):
    """Build a grid with a straight flow along every street, and return its .sumocfg.

    Each light then sees the same traffic on a grid of any size.
    """
    folder.mkdir()
    size = f"--grid.x-number {columns} --grid.y-number {rows} --grid.length 200"
    lights = ",".join(f"{chr(65 + x)}{y}" for x in range(columns) for y in range(rows))
    options = f"--grid {size} --grid.attach-length 200 --tls.set {lights} --no-turnarounds -o n.xml"
    scenarios.tool("netgenerate", folder, options.split())
    last = chr(64 + columns)
    ends = [((f"left{y}", f"A{y}"), (f"right{y}", f"{last}{y}")) for y in range(rows)]
    for x in range(columns):
        ends.append(((f"bottom{x}", f"{chr(65 + x)}0"), (f"top{x}", f"{chr(65 + x)}{rows - 1}")))
    flows = [
        f'<flow id="{a[0]}" end="7200" probability="0.07" from="{a[0]}{a[1]}" to="{b[1]}{b[0]}"/>'
        for pair in ends
        for a, b in (pair, pair[::-1])
    ]
    (folder / "r.xml").write_text(f"<routes>{''.join(flows)}</routes>")
    return scenarios.write_config(
        folder / "g.sumocfg", net_file="n.xml", route_files="r.xml", end=7200
    )


def serve(sumocfg, lights, pipe):
    """Time an iteration for each true message on the pipe, and then measure one's memory."""
    config = composed(f"scenario.sumocfg={sumocfg}")
    trainer, rows = LocalTrainer(config), lights * config.ppo.train_batch_size
    while pipe.recv():
        started = time.perf_counter()
        simulation_s = trainer.train().seconds["simulation"]
        pipe.send(1e6 * (time.perf_counter() - started - simulation_s) / rows)
    tracemalloc.start()
    trainer.train()
    pipe.send(tracemalloc.get_traced_memory()[1] / rows)


def main():
    context, pipes = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as folder:
        for columns, rows in GRIDS:
            sumocfg = grid(Path(folder, str(rows)), columns, rows)
            ours, theirs = context.Pipe()
            context.Process(
                target=serve, args=(sumocfg, columns * rows, theirs), daemon=True
            ).start()
            theirs.close()
            pipes.append(ours)
        turns = [
            [pipe.send(more) or pipe.recv() for pipe in pipes] for more in [1] * (REPEATS + 1) + [0]
        ]
    *times_us, memory = turns[1:]
    for index, (columns, rows) in enumerate(GRIDS):
        print(
            f"{columns * rows} lights: {spread([turn[index] for turn in times_us], 0)} µs and "
            f"{memory[index]:.0f} bytes for each light and step"
        )
    print(f"Time: {spread([large / small for small, large in times_us])} times")
    print(f"Memory: {memory[1] / memory[0]:.2f} times")


if __name__ == "__main__":
    main()
