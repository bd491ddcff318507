"""All that a pipeline sees. Pictures are in `drawing` and `rendering`, which are slow to import."""

from dicomnode.errors import Refusal
from dicomnode.sdk import codes
from dicomnode.sdk.codes import Code
from dicomnode.sdk.findings import Attribute, Finding, Kind, Map, Measurement, Mesh, Picture, Report
from dicomnode.sdk.grid import Array, Grid, Triple
from dicomnode.sdk.measures import (
    attenuation_of,
    axial_diameters_of,
    diameters_of,
    long_axis_of,
    volume_of,
)
from dicomnode.sdk.pipeline import Case, Input, Model, Option, Pipeline, Together
from dicomnode.sdk.projection import Projection
from dicomnode.sdk.volume import Mask, Volume, union

__all__ = [
    "Array", "Attribute", "Case", "Code", "Finding", "Grid", "Input", "Kind", "Map", "Mask",
    "Measurement", "Mesh", "Model", "Option", "Picture", "Pipeline", "Projection", "Refusal",
    "Report", "Together", "Triple", "Volume",
    "attenuation_of", "axial_diameters_of", "codes", "diameters_of", "long_axis_of", "union",
    "volume_of",
]  # fmt: skip
