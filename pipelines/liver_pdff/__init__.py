"""Liver fat from Dixon MR."""
