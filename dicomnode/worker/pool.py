"""Starts the workers that `[workers]` describes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec

from dicomnode.config.workers import MOST_WORKERS, Workers
from dicomnode.errors import UsageError
from dicomnode.worker.interface import Worker
from dicomnode.worker.local import LocalWorker


def need_dask() -> None:
    """Raise a `UsageError` unless the extra is installed."""
    if not find_spec("distributed"):
        raise UsageError('A cluster needs Dask. Install the extra: pip install ".[cluster]"')


@contextmanager
def open_workers(settings: Workers, pipelines: Sequence[str]) -> Iterator[list[Worker]]:
    """They last for the block. Local ones import the pipelines as they start."""
    with ExitStack() as stack:
        if settings.scheduler:
            need_dask()
            from dicomnode.worker.cluster.client import Cluster
            from dicomnode.worker.cluster.seat import Seat

            cluster = stack.enter_context(closing(Cluster(settings)))
            yield [Seat(cluster, number) for number in range(settings.count or MOST_WORKERS)]
        else:
            limits = settings.timeout_seconds, settings.memory_gb
            yield [
                stack.enter_context(closing(LocalWorker(pipelines, *limits)))
                for _ in range(settings.count or 1)
            ]
