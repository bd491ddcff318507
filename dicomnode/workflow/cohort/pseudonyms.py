"""Pseudonyms from a site's secret key. The same key always gives the same ones."""

from __future__ import annotations

import contextlib
import hmac
import re
import secrets
from collections.abc import Collection
from datetime import date, timedelta
from pathlib import Path, PurePath

from dicomnode.errors import UsageError
from dicomnode.imaging.files import is_nifti, nifti_ending
from dicomnode.imaging.instances import PATIENT_KEYS, Instance
from dicomnode.worker.disguise import UID_KEYS, Disguise
from dicomnode.worker.job import Job
from dicomnode.worker.priors import When

_SHORTEST_KEY = 32
_MOST_DAYS_BACK = 3650
_BURNED_IN = (
    "The images say that text is burned into them, which a pseudonym can't hide. "
    "Export them without it."
)


class Pseudonyms:
    """Nothing is stored: whoever has the key and the scans can work the links out again."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    @classmethod
    def from_file(cls, path: Path) -> Pseudonyms:
        """With the key in a file."""
        try:
            key = path.read_bytes().strip()
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}. Name the site's key with --key.") from None
        if len(key) < _SHORTEST_KEY:
            raise UsageError(f"{path} is no key: it needs {_SHORTEST_KEY} random characters.")
        return cls(key)

    def code(self, kind: str, text: str, length: int = 16) -> str:
        """Hexadecimal digits that stand for some text."""
        return hmac.new(self._key, f"{kind}\0{text}".encode(), "sha256").hexdigest()[:length]

    def uid(self, uid: str) -> str:
        """Under the root for UUIDs."""
        return f"2.25.{int(self.code('uid', uid, 32), 16)}"

    def patient(self, image: Instance) -> str:
        """Images without an ID can't be taken for one patient's beyond their study."""
        whose = "\0".join(map(image.tags.text, PATIENT_KEYS))
        whose = whose if image.tags.text("PatientID") else image.study_uid
        return f"P{self.code('patient', whose).upper()}"

    def file(self, name: str, sets: Collection[str] = ()) -> str:
        """Files of one folder stay together, and a NIfTI named after one of `sets` keeps that."""
        path, ending = PurePath(name), nifti_ending(name) * is_nifti(name)
        is_a_set = ending and path.name.lower().removesuffix(ending) in sets
        own = path.name.lower() if is_a_set else self.code("file", name, 12) + ending
        return f"{self.code('folder', str(path.parent), 12)}/{own}"

    def disguised(self, job: Job, images: Collection[Instance]) -> Job:
        """A job whose results will show no identity. `images` are its sources, the first first."""
        disguise, back = None, timedelta()
        if first := next(iter(images), None):
            patient = self.patient(first)
            back = timedelta(1 + int(self.code("days", patient), 16) % _MOST_DAYS_BACK)
            uids = {image.tags.text(key) for image in images for key in UID_KEYS} - {""}
            day = _earlier(When.of(first.tags.text).day, back)
            disguise = Disguise(patient=patient, day=day, uids={u: self.uid(u) for u in uids})
        is_burned = any(i.tags.text("BurnedInAnnotation").upper() == "YES" for i in images)
        changes = {
            "disguise": disguise,
            "refusal": _BURNED_IN if is_burned else job.refusal and _unquoted(job.refusal),
            "warnings": tuple(map(_unquoted, job.warnings)),
        }
        if job.prior:
            hidden = {"note": _unquoted(job.prior.note), "date": _earlier(job.prior.date, back)}
            return job.model_copy(update={**changes, "prior": job.prior.model_copy(update=hidden)})
        return job.model_copy(update=changes)


def make_key(path: Path) -> bool:
    """Write a new key that only its owner can read. False if there is one already."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
            path.write_text(f"{secrets.token_hex(32)}\n")
            return True
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name the site's key with --key.") from None
    return False


def _earlier(day: date | None, back: timedelta) -> date | None:
    return day - back if day and day - date.min > back else None


def _unquoted(text: str) -> str:
    """Planning puts a header's free text in double quotes, and a prior's date after "of"."""
    text = re.sub(r' ".*?"(?= \(\d+ images?\))| of \d{4}-\d\d-\d\d', "", text, flags=re.DOTALL)
    return re.sub(r'".*"', "(hidden)", text, flags=re.DOTALL)
