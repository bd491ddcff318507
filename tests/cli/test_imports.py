import re
import sys
from contextlib import closing

import pytest

from dicomnode.workflow.ledger import Ledger
from tests.support.programs import Node, call
from tests.support.scans import series

SLOW = {
    "alembic", "distributed", "fastapi", "highdicom", "matplotlib", "nibabel", "numba", "numpy",
    "pipelines", "pydantic", "pydicom", "pynetdicom", "scipy", "skimage", "sqlalchemy", "torch",
}  # fmt: skip


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [
        (["--help"], set()),
        (["jobs"], {"pydantic", "sqlalchemy"}),
        (["inspect", "in"], {"numpy", "pydantic", "pydicom"}),
    ],
)
def test_a_quick_command_imports_no_slow_library_that_it_does_not_need(tmp_path, arguments, needed):
    series(tmp_path / "in")
    (node := Node.shipped(tmp_path)).data.mkdir()
    with closing(Ledger(node.data)) as ledger:
        ledger.migrate()
    done = call(sys.executable, "-X", "importtime", "-m", "dicomnode", *arguments, cwd=tmp_path)
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert (done.returncode, "typer" in imported) == (0, True)
    assert imported & SLOW <= needed
