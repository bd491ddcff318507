"""The analyses that ship with dicomnode. It finds them by entry point, as it finds a site's own."""
