"""Lung nodules on CT and MR."""
