"""How every part of a cluster sets up Dask."""

import logging
import ssl

import dask
from distributed.security import Security

from dicomnode.config.workers import Workers
from dicomnode.errors import UsageError
from dicomnode.logs import cause_of

GPU = "GPU"
"""The Dask resource that marks a worker."""
CONNECT_SECONDS, ANSWER_SECONDS = 10, 60


def prepare_dask(settings: Workers) -> Security:
    """Configure this process, and give what it connects with."""
    dask.config.set(
        {
            "distributed.admin.large-graph-warning-threshold": "1 TB",  # a task holds its images
            "distributed.comm.timeouts.connect": f"{CONNECT_SECONDS}s",
            "distributed.scheduler.http.routes": [],  # these would be served without TLS
            "distributed.worker.http.routes": [],
            "distributed.worker.profile.enabled": False,
        }
    )
    for library in ("distributed", "tornado"):  # they quote a task's arguments
        logger = logging.getLogger(library)
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    if not settings.certificate:
        return Security(require_encryption=False)
    files = {"cert": settings.certificate, "key": settings.key}
    roles = ("client", "scheduler", "worker")
    security = Security(
        require_encryption=True,
        tls_ca_file=str(settings.trusted),
        **{f"tls_{role}_{kind}": str(file) for role in roles for kind, file in files.items()},
    )
    try:
        context = ssl.create_default_context(cafile=settings.trusted)
        context.load_cert_chain(settings.certificate, settings.key, password="")
    except OSError as error:
        raise UsageError(
            f"workers.certificate, key and trusted: {cause_of(error)}. Name PEM files: a "
            "certificate, its key without a passphrase, and the cluster's authority."
        ) from None
    return security
