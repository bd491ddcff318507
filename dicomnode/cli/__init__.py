"""The `dicomnode` command. Each command imports what it needs as it runs, to start fast."""

import atexit
import gc
import sys

import typer

from dicomnode import DISCLAIMER
from dicomnode.cli import (
    cluster,
    demo,
    evaluate,
    fetch,
    inspect,
    jobs,
    linking,
    node,
    run,
    train,
    upkeep,
    users,
)
from dicomnode.cli.terminal import REFUSED, WRONG_USAGE
from dicomnode.errors import Refusal, Unsound, UsageError
from dicomnode.quiet import silence_libraries

app = typer.Typer(
    help=f"A DICOM node that analyses scans and returns the results to the PACS. {DISCLAIMER}.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (
    demo.demo,
    upkeep.init,
    node.serve,
    run.run,
    linking.link,
    inspect.inspect,
    node.route,
    node.check,
    fetch.fetch,
    jobs.jobs,
    jobs.retry,
    jobs.release,
    jobs.drop,
    jobs.withdraw,
    jobs.audit,
    jobs.export,
    users.user,
    upkeep.health,
    upkeep.backup,
    upkeep.restore,
    cluster.scheduler,
    cluster.worker,
    train.train,
    evaluate.evaluate,
):
    app.command()(_command)


def main() -> None:
    """Run the command line; only a fault of ours shows a traceback."""
    silence_libraries()
    atexit.register(gc.freeze)  # or Python spends up to a second sorting out what torch has made
    try:
        app(prog_name="dicomnode")
    except Unsound as error:  # a pipeline's fault, which needs no traceback
        sys.exit(str(error))
    except (UsageError, Refusal) as error:
        print(error, file=sys.stderr)
        sys.exit(REFUSED if isinstance(error, Refusal) else WRONG_USAGE)
