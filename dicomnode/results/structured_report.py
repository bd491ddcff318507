"""DICOM SR, after TID 1500: unverified, with a group for each finding."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes as standard
from pydicom.valuerep import format_number_as_ds

from dicomnode import PRODUCT
from dicomnode.imaging.stacks import Stack
from dicomnode.results.result import Result
from dicomnode.results.study import Study, concept, item_of, new_object, reference_to
from dicomnode.results.xray_items import reference_to_frame, xray_items
from dicomnode.sdk.codes import PRIVATE_SCHEME, SKIN, Code
from dicomnode.sdk.findings import Finding, Measurement

_OBSERVER_UID = "2.25.201738592210471398620375158392046113577"
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_PROCEDURES = {
    "CT": Code("25045-6", "LN", "CT unspecified body region"),
    "MR": Code("25056-3", "LN", "MRI unspecified body region"),
}
_ANY_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
_Studies = dict[str, dict[str, dict[str, str]]]
"""SOP classes, by the UIDs of study, series and instance."""


def write_structured_report(
    path: Path,
    result: Result,
    study: Study,
    stacks: Sequence[Stack],
    seg: Dataset | None,
    tracking_uids: Sequence[str],
) -> None:
    """Write the report. The first stack is the one that findings lie on."""
    groups = [
        group
        for n, finding in enumerate(result.findings, start=1)
        for group in _groups(
            finding, result, tracking_uids[n - 1], stacks[0], seg, result.segments.get(n)
        )
    ]
    observer = sr.ObserverContext(
        standard.DCM.Device, sr.DeviceObserverIdentifyingAttributes(_OBSERVER_UID, PRODUCT)
    )
    procedure = concept(_PROCEDURES.get(stacks[0].get("Modality"), _ANY_PROCEDURE))
    # highdicom needs a group; a report of nothing found has none, and its sentences say so.
    placeholder = sr.MeasurementsAndQualitativeEvaluations(sr.TrackingIdentifier(identifier="none"))
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=observer), procedure, [placeholder]
    )
    root = content[0].ContentSequence
    if groups:
        root[-1].ContentSequence = sr.ContentSequence([])
    else:
        del root[-1]
    comments = sr.ContainerContentItem(
        concept(_EVALUATIONS), is_content_continuous=False, relationship_type="CONTAINS"
    )
    comments.ContentSequence = sr.ContentSequence(
        [sr.TextContentItem(standard.DCM.Comment, text, "CONTAINS") for text in result.statements]
    )
    root.append(comments)
    # Fewer viewers read the 3D class, so it is used only where there are points.
    has_points = any(_points(finding, stacks[0]) for finding in result.findings)
    document = (sr.Comprehensive3DSR if has_points else sr.ComprehensiveSR)(
        [study.stand_in(stacks[0].frames[0])], content[0], is_complete=True, **new_object(9002)
    )
    if groups:  # laid in afterwards, since the constructor would copy and search every item
        document.ContentSequence[-2].ContentSequence = sr.ContentSequence(
            [group[0] for group in groups]
        )
    _add_evidence(document, stacks, seg)
    if result.predecessor and result.predecessor.report_uids:
        series_uid, instance_uid = result.predecessor.report_uids
        document.PredecessorDocumentsSequence = _references(
            {document.StudyInstanceUID: {series_uid: {instance_uid: document.SOPClassUID}}}
        )
    scheme = item_of(
        CodingSchemeDesignator=PRIVATE_SCHEME, CodingSchemeResponsibleOrganization=PRODUCT
    )
    document.CodingSchemeIdentificationSequence = [scheme]
    study.save(document, result, "SR", path)


def _add_evidence(document: Dataset, stacks: Sequence[Stack], seg: Dataset | None) -> None:
    """A prior from another study is listed apart."""
    studies: _Studies = {}
    for one in (frame.instance for stack in stacks for frame in stack.frames):
        series = studies.setdefault(one.study_uid, {}).setdefault(one.series_uid, {})
        series[one.uid] = one.sop_class_uid
    own = studies.pop(uid := stacks[0].frames[0].instance.study_uid)
    if seg is not None:
        own[seg.SeriesInstanceUID] = {seg.SOPInstanceUID: seg.SOPClassUID}
    document.CurrentRequestedProcedureEvidenceSequence = _references({uid: own})
    document.pop("PertinentOtherEvidenceSequence", None)
    if studies:
        document.PertinentOtherEvidenceSequence = _references(studies)


def _references(studies: _Studies) -> list[Dataset]:
    def series_item(series_uid: str, instances: dict[str, str]) -> Dataset:
        items = [reference_to(kind, uid) for uid, kind in instances.items()]
        return item_of(SeriesInstanceUID=series_uid, ReferencedSOPSequence=items)

    return [
        item_of(
            StudyInstanceUID=uid,
            ReferencedSeriesSequence=[series_item(*one) for one in series.items()],
        )
        for uid, series in studies.items()
    ]


def _groups(
    finding: Finding,
    result: Result,
    tracking_uid: str,
    stack: Stack,
    seg: Dataset | None,
    segment: int | None,
) -> list[Any]:
    def shared(site: Code | None = finding.kind.site) -> dict[str, Any]:
        return {
            "tracking_identifier": sr.TrackingIdentifier(tracking_uid, finding.label),
            "finding_type": concept(finding.kind.code),
            "finding_sites": [sr.FindingSite(concept(site))] if site else None,
            "algorithm_id": sr.AlgorithmIdentification(result.pipeline, result.version),
        }

    values: dict[str, Any] = {
        "measurements": [_number(measurement) for measurement in finding.measurements],
        "qualitative_evaluations": [
            sr.QualitativeEvaluation(concept(a.concept), concept(a.value))
            for a in finding.attributes
        ],
    }
    groups: list[Any]
    if points := _points(finding, stack):
        groups = [
            sr.PlanarROIMeasurementsAndQualitativeEvaluations(
                referenced_region=point, **(shared(SKIN) if name == "skin" else shared() | values)
            )
            for name, point in points.items()
        ]
    elif seg is None or segment is None:
        groups = [sr.MeasurementsAndQualitativeEvaluations(**shared(), **values)]
    else:
        source = sr.SourceSeriesForSegmentation(stack.series_uid)
        referenced = sr.ReferencedSegment(
            seg.SOPClassUID, seg.SOPInstanceUID, segment, source_series=source
        )
        groups = [
            sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                referenced_segment=referenced, **shared(), **values
            )
        ]
    if stack.is_projection:
        groups[0][0].ContentSequence.extend(list(xray_items(finding, result.findings, stack)))
    # A line can't sit in a volumetric group, so it gets a group with the same tracking UID.
    lines = [_number(m, line) for m in finding.measurements if (line := _line(m, stack))]
    return groups + (
        [sr.MeasurementsAndQualitativeEvaluations(measurements=lines, **shared())] if lines else []
    )


def _points(finding: Finding, stack: Stack) -> dict[str, sr.ImageRegion3D]:
    """A finding's marks, which mean nothing without a frame of reference, or in an X-ray's."""
    frame_uid = None if stack.is_projection else stack.get("FrameOfReferenceUID")
    return {
        name: sr.ImageRegion3D("POINT", np.array([point]), frame_uid)
        for name, point in finding.marks.items()
        if frame_uid
    }


def _number(
    measurement: Measurement, line: sr.CoordinatesForMeasurement | None = None
) -> sr.Measurement:
    item = sr.Measurement(
        concept(measurement.concept),
        measurement.value,
        concept(measurement.unit),
        derivation=concept(measurement.derivation) if measurement.derivation else None,
        referenced_coordinates=[line] if line else None,
    )
    item[0].MeasuredValueSequence[0].NumericValue = format_number_as_ds(measurement.value)
    return item


def _line(measurement: Measurement, stack: Stack) -> sr.CoordinatesForMeasurement | None:
    """The measured line, if it lies in one source frame."""
    if measurement.line_lps is None or stack.grid is None:
        return None
    ends = stack.grid.to_index(measurement.line_lps)
    index = round(ends[0, 0])
    if np.abs(ends[:, 0] - index).max() > 0.01 or not 0 <= index < len(stack.frames):
        return None
    image = sr.SourceImageForRegion(*reference_to_frame(stack.frames[index]))
    # SR counts from the corner of the first pixel, not from its centre.
    return sr.CoordinatesForMeasurement("POLYLINE", ends[:, :0:-1] + 0.5, image)
