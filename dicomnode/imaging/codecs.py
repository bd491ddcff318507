"""A pydicom decoding plug-in on imagecodecs, which is not GPL and releases the GIL."""

import functools

from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner, get_decoder

_PLUGIN = "imagecodecs"
_FUNCTIONS = {
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEG2000Lossless: "jpeg2k_decode",
    uid.HTJ2KLossless: "jpeg2k_decode",
    uid.HTJ2KLosslessRPCL: "jpeg2k_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.JPEG2000: "jpeg2k_decode",
    uid.HTJ2K: "jpeg2k_decode",
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGBaseline8Bit: "jpeg8_decode",
}
DECODER_DEPENDENCIES = dict.fromkeys(_FUNCTIONS, (_PLUGIN,))

LOSSY = tuple(_FUNCTIONS)[6:]
SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    *tuple(_FUNCTIONS)[:6],
    uid.RLELossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    *LOSSY,
)
"""All that can be decoded, best first: explicit keeps private tags' types, and lossy comes last."""


def is_available(syntax: str) -> bool:
    """Part of pydicom's plug-in interface."""
    return syntax in _FUNCTIONS


@functools.cache
def decoder_for(syntax: uid.UID) -> tuple[Decoder, str]:
    """pydicom's decoder for a syntax, and the one plug-in that it must use."""
    decoder = get_decoder(syntax)
    if syntax not in _FUNCTIONS:
        return decoder, "pydicom" if syntax == uid.RLELossless else ""
    decoder.add_plugin(_PLUGIN, (__name__, "decode_frame"))
    return decoder, _PLUGIN


def decode_frame(src: bytes, runner: DecodeRunner) -> bytes:
    """Decode one greyscale frame."""
    import imagecodecs

    # Half a frame decodes without an error, to wrong pixels.
    if b"\xff\xd9" not in src[-16:] and not src.rstrip(b"\0\xff").endswith(b"\xff\xd9"):
        raise ValueError("the compressed frame has no end marker")
    # A fixed buffer stops a stream that claims a larger matrix than the header does.
    room = bytearray(runner.rows * runner.columns * 4)
    frame = getattr(imagecodecs, _FUNCTIONS[runner.transfer_syntax])(src, out=room)
    if frame.shape != (runner.rows, runner.columns):
        raise ValueError("the compressed frame has another matrix than the header")
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    return bytes(frame.tobytes())
