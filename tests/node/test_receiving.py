"""The listener and the spool, against dcmtk."""

import re
import socket
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import imagecodecs
import psutil
import pytest
from pydicom import dcmread, uid
from pynetdicom.pdu import P_DATA_TF

from dicomnode.errors import UsageError
from dicomnode.imaging.codecs import SYNTAXES
from dicomnode.imaging.samples import check_codecs
from dicomnode.network.admission import is_storable
from tests.support.programs import Node, background, echo, stats, tool, until
from tests.support.scans import edit, encode, series
from tests.support.wire import associated, fragments_of, is_accepted_as, send_most_of, status_of

PEERS = """
[peers.elsewhere]
ae_title = "ELSEWHERE"
host = "127.0.0.9"
[peers.reader]
ae_title = "READER"
host = "127.0.0.1"
allow = ["find"]
[peers.old]
ae_title = "OLD"
host = "127.0.0.1"
null_padded_titles = true
timeout_seconds = 1
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    routes = 'pipeline = "bright"\nmatch = { Modality = "PT" }'
    node = Node(tmp_path_factory.mktemp("node"), routes, extra=PEERS)
    node.reconfigure("[node]", "[node]\nmax_associations = 3")
    node.data.mkdir(mode=0o755)
    with node.running() as node.process:
        yield node


@pytest.fixture
def stores_nothing(node):
    """The test leaves no file in or beside the data folder, and the node still answers."""

    def files():
        return {path for path in node.data.parent.rglob("*") if path.is_file()}

    until(lambda: not any((node.data / "spool" / "incoming").iterdir()))
    before = files()
    yield
    until(lambda: files() == before)
    assert echo(node.port)


def has_logged(node, text):
    return until(lambda: text in node.log.read_text(), 30)


@pytest.mark.usefixtures("stores_nothing")
@pytest.mark.parametrize(
    ("calling", "called", "why"),
    [
        ("STRANGER", "DICOMNODE", "no peer has that title"),
        ("ELSEWHERE", "DICOMNODE", "that title is listed with another host"),
        ("SCANNER", "OTHER", "it called 'OTHER', not 'DICOMNODE'"),
    ],
)
def test_only_listed_peers_that_call_the_node_connect(node, calling, called, why):
    assert not echo(node.port, calling, called)
    assert has_logged(node, f"Refused {calling!r} at 127.0.0.1: {why}.")


def test_odd_titles_are_rejected_with_a_reason_unless_the_peer_is_known_to_pad(node):
    assert is_accepted_as(node, b"OLD".ljust(16, b"\0"))
    assert not is_accepted_as(node, b"SCANNER".ljust(16, b"\0"))
    assert has_logged(node, "set null_padded_titles")
    assert not is_accepted_as(node, b" " * 16)
    assert has_logged(node, "Refused '' at 127.0.0.1: no peer has that title.")
    assert not is_accepted_as(node, b"SCAN\xffNER".ljust(16))


@pytest.mark.usefixtures("stores_nothing")
def test_a_peer_without_the_permission_cannot_store(node, tmp_path):
    assert echo(node.port, calling="READER")
    assert not node.send(*series(tmp_path), calling="READER")
    assert has_logged(node, "Refused to store for 'READER'")


def test_health_checks_use_up_no_associations_and_the_limit_is_a_passing_refusal(node):
    with ExitStack() as stack:
        for _ in range(20):
            socket.create_connection(("127.0.0.1", node.port)).close()
            stack.enter_context(socket.create_connection(("127.0.0.1", node.port)))
        *admitted, fourth = (stack.enter_context(associated(node)) for _ in range(4))
        assert all(association.is_established for association in admitted)
        assert fourth.acceptor.primitive.result_str == "Rejected Transient"
    assert has_logged(node, "3 associations are open (node.max_associations)")
    until(lambda: len(psutil.Process(node.process.pid).net_connections("tcp")) == 1, 5)


@pytest.mark.usefixtures("stores_nothing")
@pytest.mark.parametrize(
    ("data", "why"),
    [(b"GET / HTTP/1.0\r\n\r\n", "does not speak plain DICOM"), (b"\1\0\xff\xff\xff\xff", "32 MB")],
)
def test_what_is_not_dicom_is_dropped(node, data, why):
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        connection.sendall(data)
        assert has_logged(node, why)


def test_every_decodable_syntax_is_accepted_and_lossless_wins(node):
    offers = [
        [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1],
        [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian],
        [uid.MPEG2MPML],
        *([s] for s in SYNTAXES),
    ]
    with associated(node, offers=offers) as association:
        accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert accepted == [uid.JPEGLosslessSV1, uid.ExplicitVRLittleEndian, *SYNTAXES]


def test_a_codec_that_is_broken_is_found_before_an_image_needs_it(monkeypatch):
    assert check_codecs() == sum(syntax.is_encapsulated for syntax in SYNTAXES)
    sound = imagecodecs.jpegls_decode
    monkeypatch.setattr(imagecodecs, "jpegls_decode", lambda *a, **k: sound(*a, **k) // 2)
    with pytest.raises(UsageError, match=r"JPEG-LS .* wrong values"):
        check_codecs()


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
    assert node.send(path, path, options=[flag])
    (file,) = set(node.spooled()) - before
    stored = dcmread(file)
    assert (stored, stored.file_meta.TransferSyntaxUID) == (dcmread(path), syntax)
    assert stored.file_meta.MediaStorageSOPInstanceUID == stored.SOPInstanceUID


def test_an_image_is_flushed_once_before_success_is_sent_and_its_place_later(node, tmp_path):
    calls = "trace=write,pwrite64,fsync,fdatasync,link,linkat,unlink,unlinkat,sendto,setsockopt"
    trace, incoming = tmp_path / "trace", node.data / "spool" / "incoming"
    until(lambda: not any(incoming.iterdir()))
    command = (tool("strace"), "-f", "-y", "-e", calls, "-p", node.process.pid)
    with background(*command, log=trace):
        until(lambda: "attached" in trace.read_text())
        assert node.send(*series(tmp_path / "in")[:3])
        until(lambda: not any(incoming.iterdir()))
        # The folder is empty a moment before that is flushed.
        until(lambda: re.search(r"(?s)fsync\(\d+<[^>]*/spool>.*incoming>", trace.read_text()))
    steps = {
        "no delay": r"setsockopt\(.*TCP_NODELAY, \[1\]",
        "flush names": r"fsync\(\d+<.*/spool/incoming>",
        "write": r"\bwrite\(\d+<.*/spool/incoming/",
        "receipt": r'pwrite64\(\d+<.*/spool/incoming/.*"dicomnode receipt',
        "flush file": r"f(data)?sync\(\d+<.*/spool/incoming/",
        "link": r"\blink\w*\(.*/spool/incoming/.*\.dcm",
        "enter": r"pwrite64\(\d+<.*ledger\.sqlite-wal>",
        "answer": r'sendto\(\d+<.*>, "\\4\\0',
        "flush folder": r"fsync\(\d+<.*/spool/\w{32}>",
        "flush ledger": r"f(data)?sync\(\d+<.*ledger\.sqlite-wal>",
        "unlink": r"unlink\w*\(.*/spool/incoming/",
    }
    lines = trace.read_text().splitlines()

    def steps_beside(what):
        """Those of the thread that does this one."""
        thread = next(line for line in lines if re.search(steps[what], line)).split("]")[0]
        own = [line for line in lines if line.startswith(thread)]
        return [step for line in own for step in steps if re.search(steps[step], line)]

    def without(seen, *ignored):
        return [step for step, _ in groupby(step for step in seen if step not in ignored)]

    assert re.search(steps["no delay"], trace.read_text())
    sending, each = steps_beside("answer"), list(steps)[2:8]
    assert (sending[0], without(sending, "flush names", "flush ledger")) == (
        "flush names",
        each * 3,
    )
    assert sending.count("flush ledger") < 3  # SQLite does, when it begins a new log
    settling = " > ".join(without(steps_beside("flush folder"), "enter"))
    assert "flush folder > flush ledger > unlink > flush names" in settling


@pytest.mark.parametrize("sop_class", ["1.3.12.2.1107.5.9.1", "1.2.840.10008.5.1.4.1.1.9"])
def test_a_private_or_retired_object_is_kept_unless_that_is_switched_off(node, tmp_path, sop_class):
    path, count = series(tmp_path)[0], len(node.spooled())
    edit([path], SOPClassUID=sop_class, PixelData=...)
    assert (status_of(node, path), len(node.spooled())) == (0, count + 1)
    assert not is_storable(uid.UID(sop_class), unknown_too=False)


@pytest.mark.usefixtures("stores_nothing")
@pytest.mark.parametrize(
    ("keyword", "value", "why"),
    [
        ("SOPInstanceUID", "../../Secret", "has a malformed UID in its request"),
        ("StudyInstanceUID", "../../Secret", "has a malformed StudyInstanceUID"),
        ("SeriesInstanceUID", "1..2", "has a malformed SeriesInstanceUID"),
        ("SeriesInstanceUID", "", "has no SeriesInstanceUID"),
    ],
)
def test_a_malformed_uid_is_refused(node, tmp_path, keyword, value, why):
    path = series(tmp_path)[0]
    edit([path], **{keyword: value})
    assert status_of(node, path) == 0xC000
    assert has_logged(node, f"Refused an object from 'SCANNER': it {why}.")
    assert "Secret" not in node.log.read_text()


def test_short_pixel_data_is_kept_with_a_warning_and_a_leading_zero_passes(node, tmp_path):
    paths = series(tmp_path, StudyInstanceUID="1.2.03")
    edit(paths[:1], PixelData=bytes(100))
    assert [status_of(node, path) for path in paths[:2]] == [0xB007, 0]


@pytest.mark.usefixtures("stores_nothing")
@pytest.mark.parametrize("calling", ["SCANNER", "OLD"])
def test_a_transfer_that_is_cut_off_or_stalls_is_dropped(node, tmp_path, calling):
    with associated(node, calling=calling) as association:
        send_most_of(association, series(tmp_path)[0])
        until(node.bytes_arriving)
        if calling == "SCANNER":
            association.dul.socket.socket.shutdown(socket.SHUT_RDWR)
        assert has_logged(node, f"Dropped {calling!r} at 127.0.0.1: it ")
    assert "in the middle of an object" in node.logged()[-1]["message"]


@pytest.mark.usefixtures("stores_nothing")
@pytest.mark.parametrize("item", [b"\0\0\1\0\1\2ab", b"\0\0\0\1\1"], ids=["long", "empty"])
def test_a_malformed_fragment_in_an_object_ends_the_association(node, tmp_path, item):
    most = b"".join(P_DATA_TF(one).encode() for one in fragments_of(series(tmp_path)[0])[:-1])
    with associated(node) as association:
        association.dul.socket.send(most + b"\4\0" + len(item).to_bytes(4, "big") + item)
        until(lambda: association.is_aborted)


@pytest.mark.parametrize("piece", [7, 2**20], ids=["dribbled", "all at once"])
def test_images_are_stored_however_their_bytes_are_cut_up(node, tmp_path, piece):
    paths, before = series(tmp_path)[:2], set(node.spooled())
    stream = b"".join(P_DATA_TF(one).encode() for path in paths for one in fragments_of(path))
    with associated(node) as association:
        for start in range(0, len(stream), piece):
            association.dul.socket.send(stream[start : start + piece])
        until(lambda: len(set(node.spooled()) - before) == 2)
    stored = sorted(map(dcmread, set(node.spooled()) - before), key=lambda one: one.InstanceNumber)
    assert stored == list(map(dcmread, paths))


@pytest.mark.parametrize("room", [1000, 20_000], ids=["for the image", "for the ledger"])
def test_no_room_on_disk_is_answered_with_0xA700_and_passes(node, tmp_path, room):
    """A limit on file size fails writes as a full disk does, and needs no privileges."""
    process, path = psutil.Process(node.process.pid), series(tmp_path)[0]
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    node.finish()
    with associated(node) as association:
        process.rlimit(psutil.RLIMIT_FSIZE, (room, limits[1]))
        try:
            assert association.send_c_store(path).Status == 0xA700
        finally:
            process.rlimit(psutil.RLIMIT_FSIZE, limits)
        assert association.send_c_store(path).Status == 0


def test_a_large_object_never_lies_in_memory(node, tmp_path):
    path = series(tmp_path)[0]
    edit([path], Rows=1024, Columns=1024, NumberOfFrames=100, PixelData=bytes(200 * 2**20))

    def peak_mb():
        status = Path(f"/proc/{node.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    before = peak_mb()
    assert node.send(path)
    assert peak_mb() - before < 30
    assert max(file.stat().st_size for file in node.spooled()) > 200 * 2**20


def test_the_data_folder_is_private_and_has_one_node(node):
    modes = {path: found.st_mode for path, found in stats(node.data).items()}
    assert len(modes) > 3
    assert [path for path, mode in modes.items() if mode & 0o077] == []
    second = node.command("serve")
    assert (second.returncode, "Another node" in second.stderr) == (2, True)
