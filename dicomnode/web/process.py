"""Starts the console in a process of its own, so that no page ever holds the listener's GIL."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from multiprocessing.connection import wait
from pathlib import Path

from dicomnode.config import Config
from dicomnode.logs import start_node_log
from dicomnode.network.web_server import web_context, web_socket
from dicomnode.quiet import silence_libraries
from dicomnode.worker.children import end_with_parent
from dicomnode.workflow.accounts import first_link
from dicomnode.workflow.ledger import Ledger

log = logging.getLogger(__name__)
_NICENESS, _POLL_SECONDS, _PAUSE_SECONDS = 5, 0.1, 2


@contextmanager
def running_console(config: Config, file: Path, tell: Callable[[str], None]) -> Iterator[None]:
    """The console of a running node, if it has one. `tell` is given the first user's link."""
    if not config.web:
        yield
        return
    web_context(config.web)
    with web_socket(config.web) as listening:
        log.info("The console is at %s.", config.web.address)
        with closing(Ledger(config.node.data_dir)) as ledger:
            if path := first_link(ledger):
                tell(f"To set up the console, open this one-time link: {config.web.address}{path}")
        stopping = threading.Event()
        keeper = threading.Thread(target=_keep_up, args=(config, file, listening, stopping))
        keeper.start()
        try:
            yield
        finally:
            stopping.set()
            keeper.join()


def _keep_up(
    config: Config, file: Path, listening: socket.socket, stopping: threading.Event
) -> None:
    """The kernel ends the process with this thread, even if the node is killed."""
    context = multiprocessing.get_context("spawn")
    while not stopping.is_set():
        process = context.Process(target=_serve, args=(config, file, listening))
        process.start()
        while not (stopping.is_set() or wait([process.sentinel], _POLL_SECONDS)):
            pass
        process.kill()
        process.join()
        if not stopping.wait(_PAUSE_SECONDS):
            log.error("The console's process ended, and is started again.")


def _serve(config: Config, file: Path, listening: socket.socket) -> None:
    os.nice(_NICENESS)
    for number in (signal.SIGINT, signal.SIGTERM):  # the node decides when this ends
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    silence_libraries()
    start_node_log()
    from dicomnode.web.app import serve

    serve(config, file, listening)
