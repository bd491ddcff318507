"""What is found once in each CT: bone, the aorta and the origins of the arch's branches."""

from collections.abc import Callable

import numpy as np

from dicomnode.sdk import Attribute, Finding, Mask, Measurement, Model, Volume, codes, union
from dicomnode.sdk.grid import Array, triple
from pipelines.anatomy.checks import check_hounsfield
from pipelines.anatomy.curves import evenly
from pipelines.tevar import terms
from pipelines.tevar.arch import Arch, branches_of, opening_angles, top_of, windpipe_near
from pipelines.tevar.naming import Branch, Name, names_of

LEAST_AORTA_HU = 130.0
_BONE_HU = (120.0, 2000.0)
_BONE_MM = np.array([[-400.0, -400.0, -280.0], [400.0, 400.0, 160.0]])
"""Around the top of the arch: what an X-ray of it can show."""


def prepare(ct: Volume, model: Model, warn: Callable[[str], None]) -> list[Finding]:
    """The bone comes first, so that the vessels cover it in a label map."""
    check_hounsfield(ct)
    logits = model.predict(ct)
    arch = Arch.of(logits["aorta"])
    top, coarse = top_of(arch.mask), arch.mask.grid
    own = np.where(arch.mask.grown(2).full(), logits["aorta"].array, -8)
    aorta = Volume(own, coarse).above(0, on=ct.grid)
    angles = zip(
        ("opening_primary_deg", "opening_secondary_deg"),
        opening_angles(arch.course_lps) or (),
        (terms.PRIMARY, terms.SECONDARY),
        strict=False,
    )
    findings = [
        _bone(ct, logits["bone"], top),
        Finding(
            terms.AORTA,
            aorta,
            [
                Measurement(key, round(value), concept, codes.DEGREE)
                for key, value, concept in angles
            ],
            course_lps=[triple(point) for point in arch.course_lps],
        ),
    ]
    blood_hu = float(np.percentile(ct.values(aorta), 75))
    if blood_hu < LEAST_AORTA_HU:
        warn(
            f"The aorta is not enhanced ({blood_hu:.0f} HU), so its outline is rough and its "
            "branches were not sought. Send a CT angiogram."
        )
        return findings
    branches = branches_of(arch, logits, ct, blood_hu)
    names = names_of(branches, windpipe_near(ct, top))
    if "left subclavian" not in names:
        warn("The left subclavian artery could not be surely named, so there is no ruler.")
    if arteries := logits["branches"].above(0).components(touching=arch.mask.grown(4)):
        joined = np.where(union(arteries, coarse).full(), logits["branches"].array, -2)
        mask = Volume(joined, coarse).above(0, on=ct.grid) - aorta
        findings.append(Finding(terms.ARTERIES, mask or None, label="Branches of the arch"))
    return findings + [
        _origin(*one, n) for n, one in enumerate(zip(branches, names, strict=True), 1)
    ]


def _bone(ct: Volume, logit: Volume, top_lps: Array) -> Finding:
    """What is dense within the network's outline, which leaves contrast out; but not metal."""
    box = logit.grid.box_around(top_lps + _BONE_MM)
    outline = Volume(logit.array[box], logit.grid.crop(box)).above(-1.0, on=ct.grid)
    hu = ct.array[outline.box]
    dense = outline.array & (hu > _BONE_HU[0]) & (hu < _BONE_HU[1])
    return Finding(terms.BONE, Mask.from_array(dense, ct.grid, outline.box) or None)


def _origin(branch: Branch, name: Name | None, number: int) -> Finding:
    code = terms.NAMES[name] if name else None
    return Finding(
        terms.BRANCH,
        attributes=[Attribute("name", terms.NAME, code)] if code else [],
        label=code.meaning if code else f"Unnamed branch {number}",
        point_lps=triple(branch.origin_lps),
        course_lps=[triple(point) for point in evenly(branch.routes_lps[0], 2.0)],
    )
