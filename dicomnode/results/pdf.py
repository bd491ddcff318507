"""The report as a PDF, and that PDF as a DICOM object."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import highdicom as hd
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from pydicom.uid import EncapsulatedPDFStorage

from dicomnode import DISCLAIMER, PRODUCT
from dicomnode.results.result import Result
from dicomnode.results.study import Study, new_object
from dicomnode.sdk.drawing import caption
from dicomnode.sdk.findings import Picture

_A4_INCHES = (8.27, 11.69)
_LINES_A_PAGE, _COLUMNS = 62, 100


def write_pdf(path: Path, result: Result, study: Study | None, pictures: Sequence[Picture]) -> None:
    """Statements and every measurement as text, then the pictures."""
    lines = [
        line
        for text in _paragraphs(result)
        for line in textwrap.wrap(text, _COLUMNS, subsequent_indent="    ") or [""]
    ]
    with PdfPages(path, metadata={"Title": f"{result.pipeline} report", "Creator": PRODUCT}) as pdf:
        for start in range(0, len(lines), _LINES_A_PAGE):
            page = _page(result, study)
            text = "\n".join(lines[start : start + _LINES_A_PAGE])
            page.text(0.07, 0.91, text, size=9, va="top", linespacing=1.25, parse_math=False)
            pdf.savefig(page)
        for picture in pictures:
            page = _page(result, study)
            axes = page.add_axes((0.05, 0.06, 0.9, 0.85), anchor="N")
            axes.imshow(picture.pixels, interpolation="none")
            axes.set_axis_off()
            pdf.savefig(page)


def write_encapsulated(path: Path, pdf: Path, result: Result, study: Study) -> None:
    """Wrap a PDF for the PACS."""
    document = hd.base.SOPClass(
        study.attributes.StudyInstanceUID,
        sop_class_uid=EncapsulatedPDFStorage,
        modality="DOC",
        **new_object(9004),
    )
    data = pdf.read_bytes()
    document.ConversionType, document.BurnedInAnnotation = "WSD", "YES"
    document.AcquisitionDateTime, document.ConceptNameCodeSequence = None, []
    document.DocumentTitle = f"{result.pipeline} report. {DISCLAIMER}."
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument, document.EncapsulatedDocumentLength = (
        data + b"\0" * (len(data) % 2),
        len(data),
    )
    study.save(document, result, "PDF", path)


def _paragraphs(result: Result) -> Iterator[str]:
    yield from result.statements[:-1]
    for finding in result.findings:
        label, *details = caption(finding).split("\n")
        yield from ("", label, *(f"    {detail}" for detail in details))


def _page(result: Result, study: Study | None) -> Figure:
    page = Figure(_A4_INCHES)
    page.text(
        0.07,
        0.965,
        f"{PRODUCT}: {result.pipeline}",
        size=15,
        weight="bold",
        va="top",
        parse_math=False,
    )
    page.text(0.07, 0.025, DISCLAIMER, size=9, weight="bold")
    if study:
        glyphs = get_font(findfont("DejaVu Sans")).get_charmap()
        fields = {
            "": "PatientName",
            "ID ": "PatientID",
            "accession ": "AccessionNumber",
            "study of ": "StudyDate",
        }
        texts = {
            label: str(study.attributes.get(keyword) or "").replace("^", " ")
            for label, keyword in fields.items()
        }
        # A name that the font lacks is left out, not printed as boxes; the ID remains.
        shown = [
            label + text
            for label, text in texts.items()
            if text and all(ord(c) in glyphs for c in text)
        ]
        page.text(0.07, 0.938, ", ".join(shown), size=9, va="top", parse_math=False)
    return page
