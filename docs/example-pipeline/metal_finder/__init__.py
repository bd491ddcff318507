"""An example of a site's own pipeline."""
