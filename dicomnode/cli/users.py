"""`dicomnode user`"""

from contextlib import closing
from typing import Annotated, Literal

import typer

from dicomnode.cli.terminal import DEFAULT_CONFIG, ConfigFile, say
from dicomnode.errors import UsageError


def user(
    name: Annotated[str, typer.Argument(help="A user of the console, or a new one.")],
    role: Annotated[
        Literal["viewer", "reviewer", "operator"] | None,
        typer.Option(help="Needed for a new user. Another keeps theirs."),
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Print a one-time link with which a user of the console sets a password."""
    import psutil

    from dicomnode.config import load_config
    from dicomnode.workflow.accounts import invite
    from dicomnode.workflow.disk import make_private
    from dicomnode.workflow.ledger import Ledger, explained

    settings = load_config(config)
    if not settings.web:
        raise UsageError(f"{config} has no [web] table, so there is no console.")
    make_private(data_dir := settings.node.data_dir, config)
    with closing(Ledger(data_dir)) as ledger, explained(data_dir):
        ledger.migrate()
        path = invite(ledger, name, role, psutil.Process().username())
    say(f"Open this within a day. It works once: {settings.web.address}{path}")
