"""A stored file in the transfer syntax that a peer takes."""

from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset, dcmread, uid
from pydicom.pixels.utils import get_expected_length

from dicomnode.imaging.codecs import LOSSY, decoder_for

UNCOMPRESSED = {
    "explicit": uid.ExplicitVRLittleEndian,
    "implicit": uid.ImplicitVRLittleEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
}


def syntaxes_for(stored: uid.UID, names: Sequence[str]) -> list[uid.UID]:
    """Those in which a file can be sent, best first. Nothing is ever compressed."""
    plain = [UNCOMPRESSED[name] for name in names]
    if stored == uid.ExplicitVRBigEndian:  # pydicom does not swap the bytes of binary values
        return [stored]
    return plain if stored in UNCOMPRESSED.values() else [stored, *plain]


def in_syntax(path: Path, syntax: uid.UID) -> Dataset:
    """The same instance in an uncompressed syntax."""
    stored = dcmread(path)
    source = stored.file_meta.TransferSyntaxUID
    if source.is_encapsulated and "PixelData" in stored:
        plugin = decoder_for(source)[1] if stored.SamplesPerPixel == 1 else ""
        stored.decompress(decoding_plugin=plugin, generate_instance_uid=False)
        if len(stored.PixelData) - get_expected_length(stored) not in (0, 1):
            raise ValueError("the frames have another bit depth than the header")
        for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
            stored.pop(keyword, None)
        if source in LOSSY and "LossyImageCompression" not in stored:
            stored.LossyImageCompression = "01"
    # A new data set has no encoding of its own, which pynetdicom would prefer to the one asked for.
    converted = Dataset({element.tag: element for element in stored})
    converted.file_meta = stored.file_meta
    converted.file_meta.TransferSyntaxUID = syntax
    return converted
