"""Where the console listens, and with which certificate."""

import socket
import ssl

from dicomnode.config import Web
from dicomnode.errors import UsageError
from dicomnode.network.tls import CIPHERS, tls_cause


def web_socket(web: Web) -> socket.socket:
    """A socket that listens."""
    try:
        family = socket.AF_INET6 if ":" in web.host else socket.AF_INET
        listening = socket.create_server((web.host, web.port), family=family)
    except OSError as error:
        raise UsageError(
            f"The console can't listen on {web.host}:{web.port}: {error.strerror}. "
            "Stop what is using it, or change web.host or web.port."
        ) from None
    # Connections inherit this. Without it, a page's body waits 40 ms behind its headers.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def web_context(web: Web) -> ssl.SSLContext | None:
    """None without HTTPS."""
    if not web.certificate:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(CIPHERS)
    try:
        context.load_cert_chain(web.certificate, web.key, password="")
    except OSError as error:
        raise UsageError(
            f"web.certificate and web.key: {web.certificate}, {web.key}: {tls_cause(error)}. "
            "Name a PEM certificate and its own key, without a passphrase."
        ) from None
    return context
