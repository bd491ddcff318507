"""A report to SEG, SR, pictures, PDF, NIfTI, STL, JSON and CSV."""
