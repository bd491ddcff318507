"""`dicomnode fetch`: past studies, analysed into a folder by a process of its own."""
