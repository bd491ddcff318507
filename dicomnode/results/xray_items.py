"""What an SR says of findings on an X-ray: points on its frames, and each frame's matrix."""

from collections.abc import Iterator, Sequence

import numpy as np
from highdicom import sr
from pydicom.sr.codedict import codes as standard

from dicomnode.imaging.instances import Frame
from dicomnode.imaging.stacks import Stack
from dicomnode.results.study import concept
from dicomnode.sdk.codes import PROJECTION_MATRIX
from dicomnode.sdk.findings import Finding

_FrameReference = tuple[str, str, list[int] | None]


def xray_items(
    finding: Finding, findings: Sequence[Finding], xray: Stack
) -> Iterator[sr.ContentItem]:
    """For a finding's group. With a group for each point, a long run's SR would be megabytes."""
    if finding.frame:
        yield sr.SourceImageForMeasurementGroup(*reference_to_frame(xray.frames[finding.frame - 1]))
    if finding.projection:
        rows = (" ".join(repr(float(value)) for value in row) for row in finding.projection)
        yield sr.TextContentItem(concept(PROJECTION_MATRIX), "; ".join(rows), "CONTAINS")
    if "point" not in finding.marks:
        return
    for fit in findings:
        if fit.frame and fit.projection and finding.frame in (None, fit.frame):
            yield from _point_on(xray.frames[fit.frame - 1], fit, finding)


def reference_to_frame(frame: Frame) -> _FrameReference:
    """Its class, its instance, and its number if the instance has frames."""
    has_frames = frame.tags.groups or len(frame.instance.frames) > 1
    return frame.instance.sop_class_uid, frame.instance.uid, [frame.number] if has_frames else None


def _point_on(frame: Frame, fit: Finding, finding: Finding) -> Iterator[sr.ContentItem]:
    *place, depth = np.asarray(fit.projection) @ (*finding.marks["point"], 1)
    if not depth:
        return
    point = np.array(place) / depth + 0.5  # SR counts from the corner of the first pixel
    if ((point >= 0) & (point <= (frame.get("Columns"), frame.get("Rows")))).all():
        item = sr.ScoordContentItem(
            standard.DCM.ImageRegion, "POINT", point[None], relationship_type="CONTAINS"
        )
        item.ContentSequence = sr.ContentSequence(
            [sr.SourceImageForRegion(*reference_to_frame(frame))]
        )
        yield item
