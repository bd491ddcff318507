import pytest

from tests.support.archives import Certificates, running_pacs


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="package")
def pacs(tmp_path_factory):
    with running_pacs(tmp_path_factory.mktemp("plain") / "orthanc") as pacs:
        yield pacs


@pytest.fixture(scope="package")
def secure_pacs(tmp_path_factory, certificates):
    with running_pacs(
        tmp_path_factory.mktemp("secure") / "orthanc", certificates=certificates
    ) as pacs:
        yield pacs


@pytest.fixture
def no_pauses(monkeypatch):
    """As many tries as ever, without the seconds between them."""
    for module in ("network.searching", "workflow.retrieval"):
        monkeypatch.setattr(f"dicomnode.{module}.PAUSES_SECONDS", (0, 0.001, 0.002))
