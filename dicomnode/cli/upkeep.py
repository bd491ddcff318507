"""`dicomnode init`, `health`, `backup` and `restore`"""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli.terminal import DEFAULT_CONFIG, WRONG_USAGE, ConfigFile, say
from dicomnode.errors import UsageError


def init(
    config: Annotated[Path, typer.Option(help="The file to write.")] = DEFAULT_CONFIG,
    ae_title: Annotated[str | None, typer.Option(help="The node's own title.")] = None,
    host: Annotated[str | None, typer.Option(help="0.0.0.0 to serve other machines.")] = None,
    port: Annotated[int | None, typer.Option(help="The node's DICOM port.")] = None,
    data_dir: Annotated[str | None, typer.Option(help="Where images and results lie.")] = None,
    pacs: Annotated[str | None, typer.Option(help="As TITLE@HOST:PORT.")] = None,
    scanner: Annotated[str | None, typer.Option(help="A sender, as TITLE@HOST.")] = None,
) -> None:
    """Write a commented configuration for a site."""
    from dicomnode.config.starter import write_starter

    tables: dict[str, dict[str, object]] = {
        "node": {"ae_title": ae_title, "host": host, "port": port, "data_dir": data_dir},
        "peers.pacs": _peer("--pacs", pacs, has_port=True),
        "peers.scanner": _peer("--scanner", scanner, has_port=False),
    }
    write_starter(config, tables)
    say(f"Wrote {config}. Edit its peers and routes, then run: dicomnode check --config {config}")


def _peer(option: str, typed: str | None, has_port: bool) -> dict[str, object]:
    if typed is None:
        return {}
    found = re.fullmatch(r"(.+)@\[?(.+?)\]?" + r":(\d{1,5})" * has_port, typed.strip())
    if not found:
        raise UsageError(f"{option}: Write it as TITLE@HOST{':PORT' * has_port}.")
    return {"ae_title": found[1], "host": found[2], "port": int(found[3]) if has_port else None}


def health(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Say whether the node is running and can take images. The status is 0 only if so."""
    from dicomnode.config import load_config
    from dicomnode.workflow import overview
    from dicomnode.workflow.ledger import existing_ledger

    with existing_ledger(load_config(config).node.data_dir) as ledger:
        say(status := overview.health(ledger) if ledger else "stopped")
    raise typer.Exit(0 if status == "ok" else WRONG_USAGE)


def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Copy the ledger, images and results as they are now, while the node runs."""
    from dicomnode.config import load_config
    from dicomnode.workflow.backup import back_up

    os.umask(0o077)
    _report(f"The back-up is in {folder}.", back_up(load_config(config).node.data_dir, folder))


def restore(
    folder: Annotated[Path, typer.Argument(help="What `backup` wrote.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Fill a new data folder from a back-up."""
    from dicomnode.config import load_config
    from dicomnode.workflow.backup import restore

    os.umask(0o077)
    data_dir = load_config(config).node.data_dir
    _report(f"{data_dir} is restored. Start the node.", restore(folder, data_dir, config))


def _report(done: str, lost: int) -> None:
    say(done)
    if lost:
        say(f"Warning: images that are missing or damaged: {lost}. Have their studies sent again.")
