"""`dicomnode run` over any number of studies on disk."""
