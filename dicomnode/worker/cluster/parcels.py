"""A job's folder as bytes, so that workers need no shared disk."""

import io
import os
import zipfile
from pathlib import Path


def pack(folder: Path, but: str = "") -> bytes:
    """Links are replaced by what they point to. `but` is a subfolder to leave out."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for parent, folders, files in os.walk(folder, followlinks=True):
            folders[:] = [name for name in folders if Path(parent, name) != folder / but]
            for path in (Path(parent, name) for name in files):
                if path.exists():  # the job itself says that a source is gone
                    archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def unpack(parcel: bytes, folder: Path) -> None:
    """No name in it can reach outside the folder."""
    with zipfile.ZipFile(io.BytesIO(parcel)) as archive:
        archive.extractall(folder)
