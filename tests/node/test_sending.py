"""C-STORE to a peer, against dcmtk; pynetdicom plays the peers that answer oddly."""

import socket
import threading
from contextlib import contextmanager

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, evt

from dicomnode.config import Peer
from dicomnode.network.entity import Entity
from dicomnode.network.sender import Answer, send
from tests.support.programs import echo, free_port, stored, storescp, until
from tests.support.scans import ENCODERS, LOSSLESS, edit, encode, lopsided, series, upright


def answers(port, paths, **settings):
    peer = Peer(ae_title="PACS", host="127.0.0.1", port=port, **settings)
    return list(send(Entity("DICOMNODE"), peer, paths))


@contextmanager
def dcmtk(folder, *options):
    port = free_port()
    with storescp(folder, port, *options):
        until(lambda: echo(port))
        yield port


@contextmanager
def answering(handler):
    entity = AE("PACS")
    entity.add_supported_context(uid.CTImageStorage)
    server = entity.start_server(("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_C_STORE, handler)])
    try:
        yield server.server_address[1]
    finally:
        entity.shutdown()


def test_more_than_128_contexts_are_split_over_associations(tmp_path):
    paths = series(tmp_path / "in", lopsided(upright(70)))
    edit(paths, lambda image, n: setattr(image, "SOPClassUID", f"1.2.3.{n}"))
    edit(paths, lambda image, n: setattr(image.file_meta, "MediaStorageSOPClassUID", f"1.2.3.{n}"))
    with dcmtk(tmp_path / "pacs", "--promiscuous") as port:
        assert answers(port, paths) == [Answer("stored")] * 70
    assert len(stored(tmp_path / "pacs")) == 70


@pytest.mark.parametrize(
    ("option", "settings", "syntax"),
    [
        ("+xa", {}, uid.ExplicitVRLittleEndian),
        ("+xi", {}, uid.ImplicitVRLittleEndian),
        ("+xa", {"syntaxes": ["deflated", "explicit"]}, uid.DeflatedExplicitVRLittleEndian),
    ],
)
def test_the_first_syntax_that_the_peer_accepts_is_used(tmp_path, option, settings, syntax):
    path = series(tmp_path / "in", PatientName="Müller^山田")[0]
    with dcmtk(tmp_path / "pacs", option) as port:
        assert answers(port, [path], **settings) == [Answer("stored")]
    (copy,) = stored(tmp_path / "pacs")
    assert copy.file_meta.TransferSyntaxUID == syntax
    assert (copy.PatientName, copy.PixelData) == ("Müller^山田", dcmread(path).PixelData)


def test_a_compressed_file_goes_as_it_is_or_else_with_the_same_pixels_uncompressed(tmp_path):
    syntaxes = [syntax for syntax in LOSSLESS if syntax.is_encapsulated]
    *paths, broken = series(tmp_path / "in")[: len(syntaxes) + 1]
    pixels = {image.SOPInstanceUID: image.PixelData for image in map(dcmread, paths)}
    for path, syntax in zip(paths, syntaxes, strict=True):
        encode([path], syntax)
    encode([broken], uid.JPEGLSLossless, lambda plane: ENCODERS[uid.JPEGLSLossless](plane)[:200])
    with dcmtk(tmp_path / "old", "+xi") as port:
        *sound, last = answers(port, [*paths, broken])
    assert (sound, last.verdict) == ([Answer("stored")] * len(paths), "never")
    assert {one.SOPInstanceUID: one.PixelData for one in stored(tmp_path / "old")} == pixels
    with dcmtk(tmp_path / "new", "+xa") as port:
        assert answers(port, paths[:1]) == [Answer("stored")]
    assert stored(tmp_path / "new")[0].PixelData == dcmread(paths[0]).PixelData


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (0xB000, [Answer("stored", "stored it with warning 0xB000")] * 2),
        (0xA700, [Answer("later", "answered 0xA700")]),
        (0xA900, [Answer("never", "answered 0xA900")] * 2),
    ],
)
def test_a_warning_is_stored_and_a_failure_is_not(tmp_path, status, expected):
    with answering(lambda _: status) as port:
        assert answers(port, series(tmp_path)[:2]) == expected


def test_a_peer_that_never_answers_is_given_up_on_after_its_own_timeout(tmp_path):
    paths, done = series(tmp_path)[:1], threading.Event()
    with answering(lambda _: done.wait() and 0) as port:
        late = answers(port, paths, timeout_seconds=0.5)
        done.set()
    assert late == [Answer("later", "broke off the transfer")]
    with socket.create_server(("127.0.0.1", 0)) as mute:
        silent = answers(mute.getsockname()[1], paths, connect_seconds=0.5)
    assert silent == [Answer("away", "does not answer")]


def test_small_objects_share_one_association_that_does_not_wait_for_acknowledgements(tmp_path):
    entity, seen = Entity("DICOMNODE"), set()

    def note_the_connection(_):
        (association,) = entity.active_associations
        assert association.connection_timeout == 10
        connection = association.dul.socket.socket
        seen.add(
            (
                connection.getsockname(),
                connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY),
            )
        )
        return True

    with dcmtk(tmp_path / "pacs") as port:
        peer = Peer(ae_title="PACS", host="127.0.0.1", port=port)
        assert len(list(send(entity, peer, series(tmp_path / "in"), note_the_connection))) == 12
    assert [no_delay for _, no_delay in seen] == [1]
