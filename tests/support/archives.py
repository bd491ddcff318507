"""Archives to query, their certificates, and dcmtk as the one who asks."""

import json
import os
import re
import select
import socket
import ssl
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socketserver import ThreadingTCPServer
from types import SimpleNamespace

import pytest
import trustme
from pydicom import Dataset, dcmread, uid
from pynetdicom import AE, evt

from dicomnode.config import Peer, Tls, WebPeer
from dicomnode.network.commitment import COMMITMENT
from dicomnode.network.dimse_archive import FIND, GET, MOVE
from tests.support.programs import background, call, echo, free_port, orthanc, tool, until

WEB_PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"


class Certificates:
    """`NAME.pem` and `NAME.key` for 127.0.0.1. Only the stranger's is not signed by `ca.pem`."""

    def __init__(self, folder):
        self.folder, self.ca = folder, folder / "ca.pem"
        rsa = {"key_type": trustme.KeyType.RSA}
        ours, theirs = trustme.CA(**rsa), trustme.CA(**rsa)
        ours.cert_pem.write_to_path(self.ca)
        theirs.cert_pem.write_to_path(folder / "other_ca.pem")
        for name, authority in {"node": ours, "peer": ours, "stranger": theirs}.items():
            issued = authority.issue_cert("127.0.0.1", f"{name}.test", **rsa)
            issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
            issued.private_key_pem.write_to_path(folder / f"{name}.key")

    def tls(self, name="node", trusted="ca.pem"):
        pem, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        return Tls(certificate=pem, key=key, trusted=self.folder / trusted)

    def table(self, port):
        files = self.tls().model_dump(exclude={"port"})
        return f"[tls]\nport = {port}\n" + "".join(f'{k} = "{v}"\n' for k, v in files.items())

    def dcmtk(self, name="peer"):
        return "+tls", self.folder / f"{name}.key", self.folder / f"{name}.pem", "+cf", self.ca

    def context(self, purpose=ssl.Purpose.SERVER_AUTH):
        context = ssl.create_default_context(purpose, cafile=self.ca)
        context.load_cert_chain(self.folder / "peer.pem", self.folder / "peer.key")
        context.verify_mode = ssl.CERT_REQUIRED
        return context

    def orthanc(self):
        """Settings by which its DIMSE is all by TLS."""
        return {
            "DicomTlsEnabled": True, "DicomTlsCertificate": str(self.folder / "peer.pem"),
            "DicomTlsPrivateKey": str(self.folder / "peer.key"),
            "DicomTlsTrustedCertificates": str(self.ca),
        }  # fmt: skip


@contextmanager
def serving(server):
    """A `socketserver` in a thread. Gives its port."""
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def https_before(port, context):
    """A proxy that wants a client's certificate. Debian's Orthanc crashes on HTTPS of its own."""

    def relay(request, *_):
        with (
            suppress(OSError),
            context.wrap_socket(request, server_side=True) as outer,
            socket.create_connection(("127.0.0.1", port)) as inner,
        ):
            while data := (source := select.select([outer, inner], [], [])[0][0]).recv(2**16):
                (inner if source is outer else outer).sendall(data)

    return serving(ThreadingTCPServer(("127.0.0.1", 0), relay))


class Pacs:
    """A running Orthanc, called PACS, with DICOMweb."""

    def __init__(self, rest, port, http, is_secure):
        self.rest, self.port, self.is_secure = rest, port, is_secure
        self.url = f"http{'s' * is_secure}://127.0.0.1:{http}/dicom-web"

    def json(self, *request):
        return json.loads(self.rest(*request))

    def add(self, paths):
        """Gives Orthanc's own ID of the last one's study."""
        return [self.json("/instances", path.read_bytes()) for path in paths][-1]["ParentStudy"]

    def knows_node_at(self, port, tls=False):
        entry = {"AET": "DICOMNODE", "Host": "127.0.0.1", "Port": port, "UseDicomTls": tls}
        self.rest("/modalities/node", entry, "PUT")

    def modalities(self, image):
        query = {"StudyInstanceUID": dcmread(image).StudyInstanceUID}
        found = self.json("/tools/find", {"Level": "Series", "Query": query, "Expand": True})
        return sorted(series["MainDicomTags"]["Modality"] for series in found)

    def peer(self, by, **keys):
        if by == "wado":
            return WebPeer(url=self.url, tls=self.is_secure, **keys)
        return dimse_peer(self.port, retrieve_by=[by], tls=self.is_secure, **keys)


def dimse_peer(port, **keys):
    return Peer(ae_title="PACS", host="127.0.0.1", port=port, **keys)


@contextmanager
def running_pacs(folder, port=None, certificates=None, **settings):
    if not os.access(WEB_PLUGIN, os.R_OK):
        pytest.skip("Orthanc's DICOMweb plug-in is not installed (Debian: orthanc-dicomweb)")
    port, http = port or free_port(), free_port()
    usual = {"Plugins": [WEB_PLUGIN], "SyncStorageArea": False, "DefaultEncoding": "Utf8"}
    usual |= certificates.orthanc() if certificates else {}
    with orthanc(folder, port, http, **usual, **settings) as rest, ExitStack() as proxy:
        if certificates:
            context = certificates.context(ssl.Purpose.CLIENT_AUTH)
            http = proxy.enter_context(https_before(http, context))
        yield Pacs(rest, port, http, bool(certificates))


@contextmanager
def dcmqrscp(folder, node_port, paths):
    """dcmtk's archive, called PACS, holding some files. Gives its port."""
    (folder / "held").mkdir(parents=True)
    port, settings = free_port(), folder / "dcmqrscp.cfg"
    settings.write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 131072\nMaxAssociations = 16\n"
        f"HostTable BEGIN\nnode = (DICOMNODE, 127.0.0.1, {node_port})\nHostTable END\n"
        "VendorTable BEGIN\nVendorTable END\n"
        f"AETable BEGIN\nPACS {folder / 'held'} RW (200, 1024mb) ANY\nAETable END\n"
    )
    assert call(tool("dcmqridx"), folder / "held", *paths).returncode == 0
    command = ("env", "TCP_NODELAY=1", tool("dcmqrscp"), "-c", settings)
    with background(*command, log=folder / "log"):
        until(lambda: echo(port, called="PACS"))
        yield port


@contextmanager
def odd_pacs(handlers, port=0, get_roles=True):
    """pynetdicom, for an archive that misbehaves in ways that real ones can't be asked to."""
    entity = AE("PACS")
    for sop_class in (FIND, MOVE, GET, COMMITMENT):
        entity.add_supported_context(sop_class)
    roles = {"scu_role": True, "scp_role": True} if get_roles else {}
    entity.add_supported_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian, **roles)
    entity.add_supported_context(uid.SegmentationStorage)
    entity.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    server = entity.start_server(("127.0.0.1", port), False, evt_handlers=list(handlers.items()))
    try:
        yield server.server_address[1]
    finally:
        entity.shutdown()


def finding_in(paths, **fixed):
    """A C-FIND handler over one series. It ignores every matching key, and gives no counts."""
    images = [dcmread(path, stop_before_pixels=True) for path in paths]

    def find(event):
        for image in images if event.identifier.QueryRetrieveLevel == "IMAGE" else images[:1]:
            match = Dataset()
            for element in event.identifier:
                setattr(
                    match, element.keyword, fixed.get(element.keyword, image.get(element.keyword))
                )
            yield 0xFF01, match

    return {evt.EVT_C_FIND: find}


def ask(program, port, calling, level, *options, **keys):
    """Run findscu, getscu or movescu, in the study root unless the options say `-P`."""
    pairs = {"QueryRetrieveLevel": level, **keys}
    words = [word for key, value in pairs.items() for word in ("-k", f"{key}={value}")]
    with tempfile.TemporaryDirectory() as folder:
        done = call(
            *("env", "TCP_NODELAY=1", tool(program), "-d", "-S", "-aet", calling),
            *("-aec", "DICOMNODE", *(["-X"] if program == "findscu" else []), *options, *words),
            *("127.0.0.1", port),
            cwd=folder,
        )
        objects = [dcmread(path) for path in sorted(Path(folder).iterdir())]
    log = done.stdout + done.stderr
    statuses = [int(code, 16) for code in re.findall(r"DIMSE Status\s*: 0x(\w{4})", log)]
    return SimpleNamespace(
        objects=objects, statuses=statuses, status=(statuses or [None])[-1], log=log
    )
