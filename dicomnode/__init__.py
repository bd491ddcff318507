"""A DICOM node that routes series to analysis pipelines and returns their results to the PACS."""

__version__ = "0.2.0"
PRODUCT = "dicomnode"
"""The manufacturer and model named in every result, by which the node knows its own output."""
DISCLAIMER = "Research use, not for diagnosis"
