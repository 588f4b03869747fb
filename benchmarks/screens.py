"""Latency from sample to screen, and time to open a page or the Why panel, on a site of many units.

python -m benchmarks.screens [--source http|mqtt|opcua] [--units 200] [--period 1] [--screens 20] [--seconds 30]
                             [--days 0 0] [--sealing] [--training]
python -m benchmarks.screens --left-open [86400] [--step 20] [--page Live]

A real `plantmap serve` on loopback takes one sample per unit and period. One screen is Chromium; the others make a
browser's requests at its pace. Of every ten screens one is on Overview, one is on Alarms, and the rest are on Live,
each for a different unit. Senders, brokers and screens share the machine with the server. Needs the `test` extra,
chromium, and the programs of .ci/install-servers.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Page

from benchmarks.screen_load import chromium, site
from benchmarks.screen_load.page_growth import POLLERS, measure_page_growth
from benchmarks.screen_load.senders import SENDERS, Senders
from benchmarks.screen_load.traffic import Screen, Traffic
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core import Model

START_TIMEOUT_SECONDS = 120  # for the server to load every model and catch up
MAX_SCORING_DELAY_SECONDS = 2  # of a server that has caught up
DRAIN_SECONDS, USAGE_SECONDS = 3, 8
OTHER_PAGES = {8: "/overview", 9: "/alarms"}


def compute_latencies(
    senders: Senders, unit: int, seen: Sequence[tuple[float, int]], start: float, end: float
) -> list[float]:
    """Return the latency in seconds of each sample of `unit` due from `start` to `end`; infinite if not in `seen`."""
    rows = itertools.takewhile(lambda row: senders.get_due_time(unit, row) <= end, itertools.count())
    return [
        next((drawn_at for drawn_at, newest in seen if newest >= senders.get_timestamp(unit, row)), np.inf) - due_time
        for row in rows
        if (due_time := senders.get_due_time(unit, row)) >= start
    ]


def format_quantiles(seconds: Sequence[float]) -> str:
    if not seconds:
        return "no sample was due"
    quantiles = np.quantile(seconds, (0.5, 0.95, 1), method="inverted_cdf")
    median, percentile_95, worst = (
        f"{each:.2f} s" if np.isfinite(each) else f"over {DRAIN_SECONDS} s" for each in quantiles
    )
    return f"median {median}, 95% {percentile_95}, worst {worst}, of {len(seconds)}"


def measure_case(
    title: str,
    seconds: float,
    server: psutil.Process,
    traffic: Traffic,
    senders: Senders,
    screens: list[Screen],
    page: Page,
) -> None:
    time.sleep(DRAIN_SECONDS)
    start = time.time()
    meter, _ = site.ResourceMeter(server), psutil.cpu_percent()
    seen = chromium.record_redraws(page, seconds + DRAIN_SECONDS)
    usage, system_cpu_percent, end = meter.format_usage(), psutil.cpu_percent(), time.time()
    print(title)
    print(f"  sample to Chromium      {format_quantiles(compute_latencies(senders, 0, seen, start, start + seconds))}")
    others = [compute_latencies(senders, each.unit, each.seen, start, start + seconds) for each in screens if each.seen]
    if others:
        print(f"  sample to other screens {format_quantiles([latency for each in others for latency in each])}")
    print(f"  server                  {usage}; the machine was {system_cpu_percent:.0f}% busy")
    exchanges = [each for each in traffic.exchanges if start <= each.ended <= end]
    for name in sorted({each.name for each in exchanges}):
        durations, sizes = np.array([(each.seconds, each.size) for each in exchanges if each.name == name]).T
        rate, wait = len(durations) / (end - start), np.quantile(durations, 0.95) * 1e3
        print(f"    {name:13} {rate:6.1f} requests/s, 95% within {wait:4.0f} ms, {sizes.mean():5.0f} bytes an answer")
    if traffic.failures:
        sys.exit(f"A request failed: {traffic.failures[0]!r}")
    time_pages(page)


def time_pages(page: Page) -> None:
    why_seconds = [chromium.time_why_panel(page, point) for point in range(20, 320, 60)]
    print(f"  Why opens               {format_quantiles(why_seconds)}")
    rounds = [chromium.time_navigation(page) for _ in range(2)]
    navigation_times = (f"{name} {' and '.join(f'{each[name]:.2f}' for each in rounds)} s" for name in rounds[0])
    print(f"  pages open, twice each  {', '.join(navigation_times)}")
    print(f"  Live loads afresh       {format_quantiles([chromium.time_reload(page) for _ in range(3)])}")


def wait_until_caught_up(workspace: Workspace, senders: Senders) -> bool:
    """Wait until every unit's latest due sample is scored. Return False after START_TIMEOUT_SECONDS."""
    units, deadline = workspace.units.list_all(), time.monotonic() + START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(1)
        cutoff = time.time() - MAX_SCORING_DELAY_SECONDS
        rows = (int((cutoff - senders.get_due_time(number, 0)) // senders.period) for number in range(len(units)))
        if all(
            row >= 0 and workspace.scores.get_last_scored_time(unit) >= senders.get_timestamp(number, row)
            for number, (unit, row) in enumerate(zip(units, rows, strict=True))
        ):
            return True
    return False


def print_usage(title: str, server: psutil.Process) -> None:
    meter = site.ResourceMeter(server)
    time.sleep(USAGE_SECONDS)
    print(f"  {title:23} {meter.format_usage()}")


@contextmanager
def print_sealing_rate(workspace: Workspace) -> Iterator[None]:
    def count_sealed_samples() -> int:
        query = "SELECT total(row_count) FROM segments WHERE kind = ?"
        return int(workspace.database.fetch_all(query, workspace.samples.kind)[0][0])

    start_count, start_time = count_sealed_samples(), time.monotonic()
    yield
    if sealed_count := count_sealed_samples() - start_count:
        print(f"  sealed meanwhile        {sealed_count / (time.monotonic() - start_time):,.0f} samples/s")


def run_site(model: Model, options: argparse.Namespace, directory: Path) -> None:
    days = [options.days[0], *[options.days[1]] * (options.units - 1)]
    with closing(SENDERS[options.source](directory, options.units, options.period)) as senders:
        site.build_workspace(directory / "workspace", model, days, senders.get_address, is_sealed=not options.sealing)
        workspace, start_time = Workspace(directory / "workspace"), time.monotonic()
        with site.run_server(workspace.directory) as (port, server), closing(Traffic(port)) as traffic:
            print(f"  server listens          after {time.monotonic() - start_time:.1f} s")
            senders.start(traffic)
            outcome = "after" if wait_until_caught_up(workspace, senders) else "not within"
            print(f"  every unit is current   {outcome} {time.monotonic() - start_time:.0f} s")
            print_usage("server without screens", server)
            with chromium.open_page(port) as page:
                unit_step = max(options.units // options.screens - 1, 1)
                screens = [
                    Screen(traffic, OTHER_PAGES.get(number % 10, "/live"), number * unit_step % options.units)
                    for number in range(1, options.screens)
                ]
                with print_sealing_rate(workspace):
                    measure_case("With screens", options.seconds, server, traffic, senders, screens, page)
                if options.training:
                    with site.run_training_loop(workspace.directory):
                        measure_case("With a training", options.seconds, server, traffic, senders, screens, page)
            traffic.close()
            print_usage("server without samples", server)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--source", choices=SENDERS, default="http")
    parser.add_argument("--units", type=int, default=200)
    parser.add_argument("--period", type=float, default=1, help="seconds between a unit's samples")
    parser.add_argument("--screens", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=30, help="for which each case follows samples")
    parser.add_argument("--days", type=float, nargs=2, default=(0, 0), help="stored for the first unit, and the rest")
    parser.add_argument("--sealing", action="store_true", help="let the server seal the stored days meanwhile")
    parser.add_argument("--training", action="store_true", help="measure again while a training runs")
    parser.add_argument("--left-open", type=int, nargs="?", const=86_400, help="watch one page over this many samples")
    parser.add_argument("--step", type=int, default=20, help="samples for each redraw of the page that is left open")
    parser.add_argument("--page", choices=POLLERS, default="Live", help="the page that is left open")
    options = parser.parse_args()
    model = site.train_model(options.period)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        if options.left_open:
            first_time = site.build_workspace(directory := Path(temporary_directory) / "workspace", model, [0])
            with site.run_server(directory) as (port, _):
                return measure_page_growth(port, first_time, options.page, options.left_open, options.step)
        print(f"{options.units} units of {len(site.TAGS)} tags every {options.period:g} s by {options.source}")
        return run_site(model, options, Path(temporary_directory))


if __name__ == "__main__":
    main()
