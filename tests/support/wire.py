"""Senders that misbehave in ways that dcmtk can't be asked to."""

import socket
from contextlib import contextmanager
from io import BytesIO

from pydicom import dcmread, uid
from pynetdicom import evt
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode

from dicomnode.network.entity import Entity


@contextmanager
def associated(node, sop_class=uid.CTImageStorage, offers=(uid.ExplicitVRLittleEndian,), **options):
    entity = Entity(options.pop("calling", "SCANNER"))
    for syntaxes in offers:
        entity.add_requested_context(sop_class, syntaxes)
    association = entity.associate("127.0.0.1", node.port, ae_title="DICOMNODE", **options)
    try:
        yield association
    finally:
        association.release()


def status_of(node, path):
    """The node's answer to one file."""
    image = dcmread(path)
    with associated(node, image.SOPClassUID) as association:
        return association.send_c_store(image).Status


def fragments_of(path):
    """An image's C-STORE, in small pieces."""
    image, request, message = dcmread(path), C_STORE(), C_STORE_RQ()
    request.MessageID, request.Priority = 1, 2
    request.AffectedSOPClassUID = image.SOPClassUID
    request.AffectedSOPInstanceUID = image.SOPInstanceUID
    request.DataSet = BytesIO(encode(image, False, True))
    message.primitive_to_message(request)
    return list(message.encode_msg(1, 100))


def send_most_of(association, path):
    """Send an image but for its last fragment, and return a function that sends that."""
    *most, last = fragments_of(path)
    for fragment in most:
        association.dul.send_pdu(fragment)
    return lambda: association.dul.send_pdu(last)


def is_accepted_as(node, calling):
    """Whether the node accepts an association whose calling title is these 16 bytes."""
    sent = []
    with associated(
        node, evt_handlers=[(evt.EVT_DATA_SENT, lambda event: sent.append(event.data))]
    ):
        request = sent[0].replace(b"SCANNER".ljust(16), calling)
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        connection.sendall(request)
        return {b"\2": True, b"\3": False}[connection.recv(1)]
