"""A site's own cases: reading their labels, and scoring a pipeline against them."""
