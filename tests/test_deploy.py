import re
import shutil
import subprocess

import pytest

from dicomnode.config import load_config, parse_config
from dicomnode.errors import UsageError
from dicomnode.worker.cluster.settings import prepare_dask
from tests.conftest import ROOT
from tests.support.programs import dicomnode

SITE = ("--pacs", "MAIN PACS@pacs.example.org:104", "--scanner", 'CT"1@[::1]', "--port", 4104)


def uncommented(text, *tables):
    for table in tables:
        block = re.search(rf"(?m)^# \[{table}\].*\n(# \w+ = .*\n)+", text)[0]
        text = text.replace(block, re.sub(r"(?m)^# ", "", block))
    return text


def test_init_writes_the_sites_values_and_never_overwrites(tmp_path):
    assert dicomnode("init", *SITE, "--data-dir", "/srv/dicom", cwd=tmp_path).returncode == 0
    file = tmp_path / "ae_config.toml"
    config, text = load_config(file), file.read_text()
    pacs, scanner = config.peers["pacs"], config.peers["scanner"]
    assert (pacs.ae_title, pacs.host, pacs.port) == ("MAIN PACS", "pacs.example.org", 104)
    assert (scanner.ae_title, scanner.host, scanner.port) == ('CT"1', "::1", None)
    assert (config.node.port, str(config.node.data_dir), config.web.port) == (
        4104,
        "/srv/dicom",
        8080,
    )
    assert (dicomnode("init", cwd=tmp_path).returncode, file.read_text()) == (2, text)
    full = parse_config(uncommented(text, "peers.cloud", "retention", "webhook", "workers"), file)
    assert full.workers.trusted == tmp_path / "cluster-ca.crt"


@pytest.mark.parametrize("options", [("--pacs", "PACS"), ("--ae-title", "x" * 17)])
def test_init_writes_nothing_that_is_wrong(tmp_path, options):
    assert dicomnode("init", *options, cwd=tmp_path).returncode == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ('scheduler = "tcp://10.0.0.1:8786"', "loopback only"),
        ('scheduler = "tcp://0.0.0.0:8786"', "loopback only"),
        ('scheduler = "127.0.0.1:8786"', "Write an address"),
        ('scheduler = "tls://scheduler:8786"', "Set certificate, key and trusted"),
        ('scheduler = "tcp://localhost:8786"\nkey = "k"', "Use a tls:// scheduler"),
        ('gpu_pipelines = ["tevar"]', "Set a scheduler"),
    ],
)
def test_an_unsafe_or_half_stated_cluster_is_refused(tmp_path, keys, fix):
    with pytest.raises(UsageError, match=fix):
        parse_config(f"[workers]\n{keys}", tmp_path / "ae_config.toml")


def test_the_compose_configuration_works_with_the_secrets_that_are_made_for_it(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed (`make tools` installs it)")
    subprocess.run([ROOT / "deploy/secrets.sh", tmp_path / "s"], check=True, capture_output=True)
    text = (ROOT / "deploy/compose/ae_config.toml").read_text().replace("/run/secrets", "s")
    config = parse_config(uncommented(text, "workers"), tmp_path / "ae_config.toml")
    assert prepare_dask(config.workers).require_encryption
    mounted = re.findall(r"file: secrets/(\S+)", (ROOT / "deploy/compose/compose.yaml").read_text())
    assert set(mounted) == {path.name for path in (tmp_path / "s").iterdir()}
