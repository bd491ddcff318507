"""TLS with a certificate at both ends."""

import ssl
from collections.abc import Mapping
from typing import Any

from dicomnode.config import Tls
from dicomnode.errors import UsageError

CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20"
"""Those of TLS 1.2. All of TLS 1.3's are sound."""


def tls_context(tls: Tls, server_side: bool) -> ssl.SSLContext:
    """Shows the node's certificate, and trusts only what `trusted` holds."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a peer's own certificate may be listed
    context.set_ciphers(CIPHERS)
    try:
        context.load_verify_locations(tls.trusted)
    except OSError as error:
        raise UsageError(
            f"tls.trusted: {tls.trusted}: {tls_cause(error)}. Name a file of PEM certificates."
        ) from None
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")  # or else it would prompt
    except OSError as error:
        raise UsageError(
            f"tls.certificate and tls.key: {tls.certificate}, {tls.key}: {tls_cause(error)}. "
            "Name a PEM certificate and its own key, without a passphrase."
        ) from None
    return context


def tls_cause(error: OSError) -> str:
    """OpenSSL's reason, in words."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        return (getattr(error, "reason", None) or "unreadable").replace("_", " ").lower()
    return error.strerror or "timed out"


def names_in(certificate: Mapping[str, Any]) -> frozenset[str]:
    """Whom a verified certificate is for. Devices often have only a common name."""
    subject = (pair for part in certificate.get("subject", ()) for pair in part)
    names = [name for _, name in certificate.get("subjectAltName", ()) if isinstance(name, str)]
    return frozenset(map(str.lower, names or [n for key, n in subject if key == "commonName"]))
