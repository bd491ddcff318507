"""Times the console's lists and searches over 100,000 jobs, and ingest with and without browsing.

python -m benchmarks.console [DICOM_FOLDER]

A page's time is from the request to the last byte of its HTML; a search is a POST and that page.
"""

import itertools
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks.ingest import images_per_second
from benchmarks.study import new_study
from dicomnode.workflow.status import nothing_left
from tests.support.console import Client, signed_in
from tests.support.ledgers import fill_jobs
from tests.support.programs import Node, until

JOBS, TURNS, PEOPLE, PAUSE_SECONDS = 100_000, 5, 5, 2.0
PAGES = (
    "/", "/jobs", "/jobs?state=failed", "/jobs?state=delivered", "/jobs?before=500", "/studies",
    "/studies?state=delivered", "/jobs/777", "/audit", "/audit?actor=node", "/metrics",
)  # fmt: skip
_LAST_YEAR = str(date.today() - timedelta(365))
SEARCHES = {
    "an accession number": {"text": "B0000777"},
    "a name that nobody has": {"text": "nobody"},
    "a name that everybody has": {"text": "bulk test"},
    "a name and a state": {"text": "bulk7", "state": "held"},
    "one day of arrival": {"since": _LAST_YEAR, "until": _LAST_YEAR},
    "a year of study dates": {"since": "2021-01-01", "until": "2021-12-31", "by": "study"},
}


def load(client: Client, path: str, search: dict[str, str] | None = None) -> None:
    """One page, or a search and its page."""
    answer = client.get(client.form(path, **search).headers["Location"] if search else path)
    if answer.status_code != 200:
        sys.exit(f"{path} answers {answer.status_code}.")


def milliseconds(visit: Callable[[], None]) -> float:
    """How long it takes."""
    start = time.perf_counter()
    visit()
    return 1000 * (time.perf_counter() - start)


@contextmanager
def browsing(clients: list[Client], numbers: Iterator[int]) -> Iterator[None]:
    """Each person loads a page after each pause. Every job and search is new, and so is audited."""
    over = threading.Event()

    def browse(place: int) -> None:
        client, pause = clients[place], PAUSE_SECONDS * place / len(clients)
        while not over.wait(pause):
            n, pause = next(numbers), PAUSE_SECONDS
            search = {"text": f"bulk{n}"}
            load(client, *[("/",), ("/studies", search), (f"/jobs/{n}",), ("/jobs",)][n % 4])

    with ThreadPoolExecutor(len(clients)) as people:
        visits = people.map(browse, range(len(clients)))
        try:
            yield
        finally:
            over.set()
        list(visits)


def time_pages(client: Client) -> None:
    """Print the median and the longest time of each."""
    visits = {path: partial(load, client, path) for path in PAGES} | {
        f"{path} by {what}": partial(load, client, path, search)
        for path in ("/studies", "/jobs")
        for what, search in SEARCHES.items()
    }
    for what, visit in visits.items():
        times = [milliseconds(visit) for _ in range(TURNS)]
        print(f"{what}: {statistics.median(times):.0f} ms, at most {max(times):.0f}")


def time_ingest(node: Node, clients: list[Client], scans: Path | None) -> None:
    """Print both rates. The order changes each turn, so that a drift favours neither."""
    rates: dict[bool, list[float]] = {False: [], True: []}
    numbers = itertools.count(1000)
    for turn in range(2 * TURNS):
        is_browsed = turn % 4 in (1, 2)
        folder = new_study(scans, node.data.parent / "study")
        with browsing(clients, numbers) if is_browsed else nullcontext():
            rates[is_browsed].append(images_per_second(folder, node.port, "DICOMNODE"))
        until(lambda: nothing_left(node.data))
        shutil.rmtree(folder)
    for is_browsed, some in rates.items():
        who = f"{PEOPLE} people browsing" if is_browsed else "nobody browsing"
        print(f"{who}: {statistics.median(some):.0f} images/s ({min(some):.0f} to {max(some):.0f})")
    print(f"{statistics.median(rates[True]) / statistics.median(rates[False]):.2f}x")


def main() -> None:
    """Both parts, on one node."""
    print(f"The load average before the start is {os.getloadavg()[0]:.1f}.")
    with tempfile.TemporaryDirectory() as name:
        node = Node.shipped(Path(name))
        fill_jobs(node.data, JOBS)
        with node.running():
            clients = [signed_in(node, f"user{n}", "operator") for n in range(PEOPLE)]
            time_pages(clients[0])
            time_ingest(node, clients, Path(sys.argv[1]) if sys.argv[1:] else None)


if __name__ == "__main__":
    main()
