"""Hides identity as a header is read, so that no pipeline or writer ever sees it."""

import datetime
import functools
from dataclasses import replace

from pydantic import BaseModel
from pydicom import DataElement
from pydicom.datadict import dictionary_has_tag, dictionary_keyword, dictionary_VR, keyword_dict

from dicomnode.imaging.instances import Instance

UID_KEYS = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")
_WORDS = {"AE", "AS", "DA", "DT", "LO", "LT", "PN", "SH", "SQ", "ST", "TM", "UC", "UI", "UR", "UT"}
"""The kinds of value that can name or date someone."""
_NEEDED = {
    "SOPClassUID", "MediaStorageSOPClassUID", "TransferSyntaxUID", "Manufacturer",
    "ManufacturerModelName", "ConvolutionKernel", "RescaleType", "ModalityLUTSequence",
    "RealWorldValueMappingSequence", "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
}  # fmt: skip


class Disguise(BaseModel):
    """What stands for the identity of one job's sources."""

    patient: str
    day: datetime.date | None
    uids: dict[str, str]


def disguised(image: Instance, disguise: Disguise | None) -> Instance:
    """The same file, with a header that keeps only what analysis needs."""
    if not disguise:
        return image
    values = {
        **{key: disguise.uids[uid] for key in UID_KEYS if (uid := image.tags.text(key))},
        "PatientID": disguise.patient,
        "PatientName": disguise.patient,
        "StudyDate": disguise.day.isoformat().replace("-", "") if disguise.day else "",
        "PatientIdentityRemoved": "YES",
        "DeidentificationMethod": "Keyed pseudonyms, with dates shifted",
    }
    elements = {tag: one for tag, one in image.tags.elements.items() if _is_kept(tag)}
    for keyword, value in values.items():
        tag = keyword_dict[keyword]
        elements[tag] = DataElement(tag, dictionary_VR(tag), value)
    tags = replace(image.tags, elements=elements)
    return replace(image, header=replace(image.header, tags=tags, pieces={}))


@functools.cache
def _is_kept(tag: int) -> bool:
    """Private elements stay for the vendors' scale factors. No result copies one."""
    if not dictionary_has_tag(tag):
        return True
    return dictionary_VR(tag) not in _WORDS or dictionary_keyword(tag) in _NEEDED
