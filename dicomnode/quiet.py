"""Keeps header values out of logs."""

import logging
import warnings


def silence_libraries() -> None:
    """These libraries quote names and IDs in their warnings and log lines."""
    for library in ("pydicom", "pynetdicom", "highdicom", "nibabel", "dicomweb_client", "urllib3"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        logging.getLogger(library).propagate = False  # pydicom resets its level as it is imported
        warnings.filterwarnings("ignore", module=library)
    logging.getLogger("nibabel.global").disabled = True
    for advice in ('The string ".*" is unlikely', "Glyph .* missing"):
        warnings.filterwarnings("ignore", advice)
