"""Decodes a sample of each compressed syntax, so that a broken codec shows before a scan does."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.encoders.base import RLELosslessEncoder

from dicomnode.errors import UsageError
from dicomnode.imaging.codecs import LOSSY, SYNTAXES, decoder_for

_SAMPLE = np.add.outer(np.arange(32), np.arange(40) * 5)
_LOSSY_TOLERANCE = 8


def check_codecs() -> int:
    """How many compressed syntaxes were tried, or a `UsageError` about the first that fails."""
    compressed = [syntax for syntax in SYNTAXES if syntax.is_encapsulated]
    for syntax in compressed:
        try:
            problem = None if _round_trips(syntax) else "it gives wrong values"
        except (ImportError, RuntimeError, ValueError) as error:
            problem = str(error)
        if problem:
            raise UsageError(f"{syntax.name} can't be decoded: {problem}. Reinstall imagecodecs.")
    return len(compressed)


def _round_trips(syntax: uid.UID) -> bool:
    bits = {uid.JPEGBaseline8Bit: 8, uid.JPEGExtended12Bit: 12}.get(syntax, 16)
    sample = _SAMPLE.astype(np.uint8 if bits == 8 else np.uint16)
    options: dict[str, Any] = {
        "rows": sample.shape[0],
        "columns": sample.shape[1],
        "samples_per_pixel": 1,
        "number_of_frames": 1,
        "bits_allocated": 8 * sample.itemsize,
        "bits_stored": bits,
        "pixel_representation": 0,
        "photometric_interpretation": "MONOCHROME2",
    }
    if syntax == uid.RLELossless:
        frame = RLELosslessEncoder.encode(sample, encoding_plugin="pydicom", **options)
    else:
        frame = bytes(_encoder(syntax, bits)(sample))
    decoder, plugin = decoder_for(syntax)
    decoded, _ = decoder.as_array(encapsulate([frame]), decoding_plugin=plugin, **options)
    return bool(np.abs(decoded - _SAMPLE).max() <= (_LOSSY_TOLERANCE if syntax in LOSSY else 0))


def _encoder(syntax: uid.UID, bits: int) -> Callable[[Any], Any]:
    import imagecodecs

    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_encode
    if syntax in (uid.JPEG2000Lossless, uid.JPEG2000):
        return lambda sample: imagecodecs.jpeg2k_encode(sample, codecformat="j2k", reversible=True)
    if syntax in uid.JPEG2000TransferSyntaxes:
        return lambda sample: imagecodecs.htj2k_encode(sample, reversible=True)
    lossless = syntax not in LOSSY
    return lambda sample: imagecodecs.jpeg8_encode(sample, lossless=lossless, bitspersample=bits)
