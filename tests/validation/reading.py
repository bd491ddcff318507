from dicomnode.validation.folder import Reader


def read_site(folder, pipeline, needs=()):
    """Every case, whatever its split."""
    reader = Reader(folder, pipeline)
    return reader.read(reader.names, needs)
