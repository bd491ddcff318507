"""Limits on input, set well above real use. Past one, input is refused before it is unpacked."""

MATRIX = 8192
FRAMES = 20_000
VOXELS = 2**31
EXTENT_MM = 3000
SEQUENCE_DEPTH = 32
SEQUENCE_ITEMS = 500_000
HEADER_BYTES = 128 * 2**20
INFLATED_BYTES = 2**30
ZIP_BYTES = 16 * 2**30
ZIP_FILES = 200_000
ZIP_RATIO = 200


def size_problem(frames: int, rows: int, columns: int) -> str | None:
    """Which limit an image or volume passes, as the end of a sentence about it."""
    if max(rows, columns) > MATRIX:
        return f"has a matrix of {columns} x {rows}, past the limit of {MATRIX} x {MATRIX}"
    if frames > FRAMES:
        return f"has {frames} frames, past the limit of {FRAMES}"
    if frames * rows * columns > VOXELS:
        return f"has {frames * rows * columns} voxels, past the limit of {VOXELS}"
    return None
