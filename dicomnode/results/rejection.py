"""An IHE rejection note (IOCM, RAD-66), by which a PACS is asked to hide results."""

from collections.abc import Sequence
from pathlib import Path

import highdicom as hd
from pydicom import dcmread

from dicomnode import DISCLAIMER
from dicomnode.imaging.instances import read_instance
from dicomnode.results.study import Study, new_object

# Under the title for quality reasons, an archive may go on showing the objects.
_TITLE = hd.sr.CodedConcept("113037", "DCM", "Rejected for Patient Safety Reasons")


def write_rejection_note(path: Path, results: Sequence[Path], why: str) -> None:
    """A Key Object Selection that names the results, filed under their patient and study."""
    rejected = [dcmread(result, stop_before_pixels=True) for result in results]
    content = hd.ko.KeyObjectSelection(_TITLE, rejected, description=f"{why} {DISCLAIMER}.")
    note = hd.ko.KeyObjectSelectionDocument(rejected, content, **new_object(9009))
    for item in note.ContentSequence:
        if "ReferencedSOPSequence" in item:  # TID 2010 allows no purpose of reference
            del item.ConceptNameCodeSequence
    note.update(Study.of(read_instance(results[0]).frames[0]).attributes)
    note.SpecificCharacterSet = rejected[0].SpecificCharacterSet
    note.SeriesDescription = f"Rejection note; {DISCLAIMER.lower()}"
    note.save_as(path, enforce_file_format=True)
