"""How much training NMFO and OHHO save over Optuna's samplers. See docs/search-benchmark.md."""

import os

# One thread for each process. The numerical libraries read this when they are first imported.
os.environ["OMP_NUM_THREADS"] = "1"

import json
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import click
from tuning import report
from tuning.comparison import OURS, Bench, speed_up
from tuning.peers import PEERS
from tuning.tasks import read_tasks


@click.command(help=__doc__)
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that holds tasks.json and its learning curves.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the four-worker speed-ups alone.")
@click.option("--all", "everything", is_flag=True, help="Run every setting.")
@click.option("--figure", type=click.Path(path_type=Path), help="Run the controls, and draw.")
@click.option("--group", default="report", show_default=True, help="The group of tasks to run.")
@click.option("--seeds", default=5, show_default=True, type=click.IntRange(1))
@click.option("--jobs", default=os.cpu_count(), type=click.IntRange(1), help="Processes to use.")
def main(
    data: Path,
    as_json: bool,
    everything: bool,
    figure: Path | None,
    group: str,
    seeds: int,
    jobs: int,
) -> None:
    tasks = read_tasks(data, group) if (data / "tasks.json").exists() else []
    if not tasks:
        raise click.UsageError(f"{data} has no tasks.json that lists tasks of group '{group}'.")
    with (ProcessPoolExecutor if jobs > 1 else ThreadPoolExecutor)(jobs) as pool:
        bench = Bench(tasks, seeds, pool)
        if as_json:
            regrets = bench.contenders("four_workers")
            speed_ups = {
                name: {peer: round(speed_up(regrets[name], regrets[peer]), 2) for peer in PEERS}
                for name in OURS
            }
            click.echo(json.dumps(speed_ups))
            return
        click.echo(report.speed_table(bench, everything))
        click.echo(report.regret_table(bench, everything))
        if everything or figure:
            click.echo(report.alone_table(bench))
            click.echo(report.published_table(bench))
            click.echo(report.latency_table())
        if figure:
            report.draw(bench, figure)


if __name__ == "__main__":
    main()
