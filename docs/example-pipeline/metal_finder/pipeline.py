"""Finds metal on CT by its attenuation. An example, with no model and no medical use."""

from dicomnode.sdk import (
    Case,
    Code,
    Finding,
    Input,
    Kind,
    Mask,
    Option,
    Pipeline,
    Refusal,
    codes,
    volume_of,
)

METAL = Kind("metal", Code("19227008", "SCT", "Foreign body"), codes.ABNORMALITY)
_AIR_HU = -500


class Metal(Pipeline):
    """Each connected piece of metal, with its volume."""

    inputs = {"ct": Input(modality="CT", max_slice_mm=5.0)}
    options = {"above_hu": Option(2500.0, low=1500, high=30_000)}
    kinds = [METAL]

    def run(self, case: Case) -> list[Finding]:
        ct = case.volume("ct")
        if not (ct.array < _AIR_HU).any():
            raise Refusal("The scan has no air, so its values may not be HU. Send the original.")
        pieces = ct.above(case.options["above_hu"]).components()
        return [_measured(case, piece, f"Metal {n}") for n, piece in enumerate(pieces, start=1)]


def _measured(case: Case, piece: Mask, label: str) -> Finding:
    if piece.touches_edge():
        case.warn(f"{label} is cut off by the edge of the scan, so its volume is not given.")
        return Finding(METAL, piece, label=label)
    return Finding(METAL, piece, [volume_of(piece)], label=label)
