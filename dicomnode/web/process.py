"""Starts the console in a process of its own, so that no page ever holds the listener's GIL."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path

from dicomnode.children import end_with_parent
from dicomnode.config import Config, Web
from dicomnode.errors import UsageError
from dicomnode.logs import start_node_log
from dicomnode.network.web_server import web_context, web_socket
from dicomnode.quiet import silence_libraries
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
    with closing(Ledger(config.node.data_dir)) as ledger:
        path = first_link(ledger)
    web, stopping = config.web, threading.Event()

    def keep() -> None:
        if listening := _socket_once_free(web, stopping):
            with listening:
                log.info("The console is at %s.", web.address)
                if path:  # not before, or the link would lead to another program
                    tell(f"To set up the console, open this one-time link: {web.address}{path}")
                _keep_up(config, file, listening, stopping)

    (keeper := threading.Thread(target=keep)).start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()


def _socket_once_free(web: Web, stopping: threading.Event) -> socket.socket | None:
    """A port that is taken must not keep the node from receiving."""
    try:
        return web_socket(web)
    except UsageError as error:
        log.error("%s The node runs without it meanwhile.", error)
    while not stopping.wait(_PAUSE_SECONDS):
        with suppress(UsageError):
            return web_socket(web)
    return None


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
