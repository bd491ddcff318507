import pytest

from dicomnode.config import load_config
from dicomnode.errors import UsageError
from tests.conftest import ROOT

SHIPPED = (ROOT / "ae_config.toml").read_text()
POLL, WEB = '[[polls]]\npeer = "pacs"\n', "[peers.web]\nurl = "


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "ae_config.toml").write_bytes(text.encode(encoding))
    return load_config(tmp_path / "ae_config.toml")


def test_defaults_and_a_data_folder_beside_the_file(tmp_path):
    config = load(tmp_path, SHIPPED)
    assert (config.node.quiet_seconds, config.node.gather_seconds) == (20, 600)
    assert config.node.data_dir == tmp_path / "data"
    assert config.peers["scanner"].allow == ("store",)


@pytest.mark.parametrize(
    "saved",
    [
        SHIPPED.replace("\n", "\r\n"),
        "\ufeff" + SHIPPED,
        SHIPPED.replace("[node]", "[Node]")
        .replace("ae_title", "AE_Title")
        .replace("peers.pacs", "peers.PACS"),
        SHIPPED.replace('"liver_lesions"', '"Liver_Lesions"').replace('["pacs"]', '["PACS"]'),
        SHIPPED.replace("11112", '"11112"').replace('"DICOMNODE"', '"DICOMNODE "'),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, SHIPPED)


@pytest.mark.parametrize(
    ("old", "new", "key", "fix"),
    [
        ("port = 11112", "prot = 11112", "'prot'", "Did you mean port?"),
        ("port = 11112", "port = 70000", "node.port", "less than or equal to 65535"),
        ('"127.0.0.1"', '"127.0..1"', "node.host", "address or a host name"),
        ('"127.0.0.1"', '"pacs:104"', "peers.pacs.host", "no port"),
        ("port = 11112", "port = true", "node.port", "number"),
        ('"DICOMNODE"', '"A_TITLE_THAT_IS_TOO_LONG"', "node.ae_title", "1 to 16"),
        ('ae_title = "PACS"', "", "peers.pacs.ae_title", "Add this key"),
        ('["pacs"]', '["archive"]', "routes[1].send_to", "Add [peers.archive]"),
        ('["pacs"]', '["scanner"]', "routes[1].send_to", "a port"),
        ('["pacs"]', '"pacs"', "routes[1].send_to", "[brackets]"),
        ("port = 4242", 'port = 4242\nobjects = ["rtstruct"]', "peers.pacs.objects[1]", "'seg'"),
        ("port = 4242", "port = 4242\nsyntaxes = []", "peers.pacs.syntaxes", "at least one"),
        ("[node]", "[retention]\ndays = -1\n[node]", "retention.days", "equal to 0"),
        ("port = 4242", "port = 4242\ntls = true", "peers.pacs.tls", "Add a [tls] table"),
        ('"STORESCU"', '"STORESCU"\ncommit = true', "peers.scanner", "Give it a port"),
        ("[node]", '[[polls]]\npeer = "scanner"\n[node]', "polls[1].peer", "a port"),
        ("[node]", f"{POLL}match.Rows = 5\n[node]", "polls[1].match", "leave Rows to a route"),
        ("[node]", f'{WEB}"https://a:b@pacs"\n[node]', "peers.web.url", "use secret_env"),
        ("[node]", f'{WEB}"pacs/dicom-web"\n[node]', "peers.web.url", "root of the service"),
        ("[node]", f'{WEB}"http://pacs"\nsecret_env = "A"\n[node]', "peers.web", "https"),
        ("[node]", f'{WEB}"https://pacs"\npassword = "a"\n[node]', "'password'", "secret_file"),
        ("port = 8080", 'host = "0.0.0.0"', "web", "needs HTTPS"),
        ("port = 8080", 'certificate = "a.pem"', "web", "both certificate and key"),
        ("port = 8080", "port = 11112", "web.port", "another port"),
        ("port = 8080", 'password = "a"', "'password'", "is unknown"),
        ("[node]", '[webhook]\nurl = "https://a.test/?key=1"\n[node]', "webhook", "url_file"),
        ("Modality", "Modalty", "routes[1].match", "Did you mean Modality?"),
        ('"DICOMNODE"', "“DICOMNODE”", "line 4", "straight quotes"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(tmp_path, old, new, key, fix):
    with pytest.raises(UsageError) as error:
        load(tmp_path, SHIPPED.replace(old, new))
    for part in (str(tmp_path / "ae_config.toml"), key, fix):
        assert part in str(error.value)


def test_another_encoding_is_named_as_the_cause(tmp_path):
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load(tmp_path, SHIPPED, "utf-16")
