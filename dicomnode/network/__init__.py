"""DIMSE and DICOMweb, in and out. It takes callbacks and knows nothing of jobs."""
