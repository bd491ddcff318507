"""The listener and the spool, against dcmtk."""

import shutil

import pytest
from pydicom import dcmread, uid

from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.network.entity import new_entity
from tests.support.programs import Node, dicomnode, echo
from tests.support.scans import edit, encode, series

PEERS = """
[peers.elsewhere]
ae_title = "ELSEWHERE"
host = "127.0.0.9"
[peers.reader]
ae_title = "READER"
host = "127.0.0.1"
allow = ["find"]
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(
        tmp_path_factory.mktemp("node"),
        'pipeline = "bright"\nmatch = { Modality = "PT" }',
        extra=PEERS,
    )
    with node.running():
        yield node


def associate(node, sop_class, *offers):
    entity = new_entity("SCANNER")
    for syntaxes in offers:
        entity.add_requested_context(sop_class, syntaxes)
    return entity.associate("127.0.0.1", node.port, ae_title="DICOMNODE")


def test_only_listed_peers_connect(node):
    assert echo(node.port)
    assert not echo(node.port, calling="STRANGER")
    assert not echo(node.port, calling="ELSEWHERE")
    assert not echo(node.port, called="OTHER")
    assert "Refused 'STRANGER' at 127.0.0.1" in node.log.read_text()


def test_a_peer_without_the_permission_cannot_store(node, tmp_path):
    assert echo(node.port, calling="READER")
    assert not node.send(*series(tmp_path), calling="READER")


def test_every_decodable_syntax_is_accepted_and_lossless_wins(node):
    offers = [
        [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1],
        [uid.MPEG2MPML],
        *([s] for s in SYNTAXES),
    ]
    association = associate(node, uid.CTImageStorage, *offers)
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    association.release()
    assert accepted == [uid.JPEGLosslessSV1, *SYNTAXES]


@pytest.mark.parametrize(
    ("syntax", "flag"),
    [
        (uid.JPEGLSLossless, "-xt"),
        (uid.DeflatedExplicitVRLittleEndian, "-xd"),
        (uid.ImplicitVRLittleEndian, "-xi"),
    ],
)
def test_an_acknowledged_image_is_on_disk_once(node, tmp_path, syntax, flag):
    path = series(tmp_path)[0]
    encode([path], syntax)
    before = set(node.spooled())
    assert node.send(path, path, options=("-R", flag))
    (stored,) = set(node.spooled()) - before
    assert dcmread(stored).PixelData == dcmread(path).PixelData


@pytest.mark.parametrize("sop_class", ["1.3.12.2.1107.5.9.1", "1.2.840.10008.5.1.4.1.1.9"])
def test_a_private_or_retired_object_is_kept(node, tmp_path, sop_class):
    path = series(tmp_path)[0]
    edit([path], SOPClassUID=sop_class, PixelData=...)
    association = associate(node, sop_class, [uid.ExplicitVRLittleEndian])
    count = len(node.spooled())
    assert association.send_c_store(dcmread(path)).Status == 0
    association.release()
    assert len(node.spooled()) == count + 1


def test_header_text_never_becomes_a_path(node, tmp_path):
    count = len(node.spooled())
    assert node.send(series(tmp_path, StudyInstanceUID="../../x", SeriesInstanceUID="../y")[0])
    assert len(node.spooled()) == count + 1


def test_a_write_that_fails_is_not_acknowledged(node, tmp_path):
    image = dcmread(series(tmp_path)[0])
    association = associate(node, uid.CTImageStorage, [uid.ExplicitVRLittleEndian])
    shutil.rmtree(node.data / "spool" / "incoming")
    failed = association.send_c_store(image).Status
    (node.data / "spool" / "incoming").mkdir()
    assert (failed, association.send_c_store(image).Status) == (0xA700, 0)
    association.release()


def test_the_data_folder_is_private_and_has_one_node(node):
    assert node.data.stat().st_mode & 0o077 == 0
    second = dicomnode("serve", "--config", node.config)
    assert second.returncode == 2
    assert "Another node" in second.stderr
