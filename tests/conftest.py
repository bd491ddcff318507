import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
SITE = str(ROOT / "tests" / "support" / "site")

sys.path.append(SITE)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [SITE, os.environ.get("PYTHONPATH")]))
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The public scans, which are not part of the project."""
    folder = Path(os.environ.get("DICOMNODE_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not (folder / "splits.json").exists():
        pytest.skip("the public scans are absent; set DICOMNODE_DATA")
    return folder


@pytest.fixture(scope="session")
def hcc(data):
    """A real contrast liver CT with a hepatocellular carcinoma."""
    return data / "dicom" / "liver_ct_hcc_006"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("DICOMNODE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may skip here: {report.longrepr}"
    return report
