import re
import sys

from tests.conftest import ROOT
from tests.support.programs import call


def test_the_statement_has_the_tables_that_the_code_gives():
    done = call(sys.executable, "-m", "tools.conformance", "--check", cwd=ROOT)
    assert done.returncode == 0, done.stderr


def test_each_private_code_has_one_meaning_and_fits_its_element():
    statement = (ROOT / "docs" / "conformance.md").read_text()
    table = statement.partition("<!-- codes -->")[2].partition("<!-- end -->")[0]
    values = re.findall(r"\| `(.+?)` \|", table)
    assert len(set(values)) == len(values)
    assert max(map(len, values)) <= 16
    # Of the kit, of a pipeline's module, of a function, and built from arguments.
    assert {"MAX3D", "PHASE-PV", "LESION-COUNT", "WHOLE-PDFF"} <= set(values)
