"""This benchmark times the dashboard's pages in a browser."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.measuring import ROUNDS, Figures, Rig, medians
from support.browser import chromium

_LINE = ".scatterlayer .js-line"


def opening(rig: Rig, connection: Path, runs: int) -> Figures:
    """Time the pages of a container with this many runs, among which is the sweep `grid`."""
    with chromium() as browser:
        return medians([_one_visit(rig, connection, runs, browser) for _ in range(ROUNDS + 1)][1:])


def _one_visit(rig: Rig, connection: Path, runs: int, browser: Any) -> Figures:
    """Start the command, and open each page once in a browser with an empty cache."""
    began = time.perf_counter()
    with _dashboard(rig, connection) as address, browser.new_page() as page:
        seconds = {"start": time.perf_counter() - began}
        page.set_default_timeout(300_000)

        def wait_for(name: str, selector: str) -> None:
            page.wait_for_selector(selector, state="attached")
            seconds[name] = time.perf_counter() - began

        for name, path, selector in (
            ("overview", "", ".tile"),
            ("run", "runs/grid-01", ".timeline"),
            ("sweep", "sweeps/grid", "tbody tr"),
            ("runs", "runs", "tbody tr"),
        ):
            began = time.perf_counter()
            page.goto(address + path)
            wait_for(name, selector)
            if name in ("run", "sweep"):
                wait_for(f"{name}_curves", _LINE)
        wait_for("all_runs", f"text=of {runs:,}")
        began = time.perf_counter()
        page.goto(f"{address}runs?search=number&sort=name")
        wait_for("search", f"text=of {runs:,}")
    slowest = max(seconds[name] for name in ("overview", "runs", "run", "sweep", "search"))
    figures = {f"dashboard_{name}_seconds": each for name, each in seconds.items()}
    return figures | {"dashboard_slowest_page_seconds": slowest}


@contextmanager
def _dashboard(rig: Rig, connection: Path) -> Iterator[str]:
    with rig.start("spotwake", "dashboard", "--connection", connection) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield address
        finally:
            process.terminate()
