"""A site's folder of cases. Every case is checked before any is used."""

import functools
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.errors import Refusal, UsageError
from dicomnode.hashing import digest
from dicomnode.learning.lab import Watch
from dicomnode.learning.site import Labelled, Site, naming
from dicomnode.sdk import Mask, Volume
from dicomnode.validation.contents import Contents, opened, stem_of
from dicomnode.validation.labels import read_labels
from dicomnode.validation.placing import upright
from dicomnode.validation.splits import SPLITS, by_patient, check_apart, read_splits
from dicomnode.validation.vocabulary import Vocabulary
from dicomnode.worker.discovery import declare, load_pipeline

_MOST_LISTED, _VALIDATION_SHARE = 20, 0.2


@dataclass(frozen=True, kw_only=True)
class SiteCase(Labelled):
    """A case, with what checking it has shown."""

    patient: str
    """A hash of the Patient ID, or the image's fingerprint where there is none."""
    structures: tuple[str, ...]
    """Those that are labelled, if its labels were checked."""


@dataclass(frozen=True)
class SiteFolder(Site):
    """A site's folder, as read for training."""

    train: Sequence[SiteCase]
    folder: Path
    held_out: Sequence[SiteCase]
    """Its validation and test cases."""

    def check_unseen_in(self, other: "SiteFolder") -> None:
        """Two folders that are mixed may share a patient, whom each has put in another split."""
        learnt = {key: one.name for one in other.train for key in (one.patient, one.fingerprint)}
        for case in self.held_out:
            if name := learnt.get(case.patient) or learnt.get(case.fingerprint):
                raise Refusal(
                    f"{self.folder / case.name} is kept for validation or testing, but has the "
                    f"same Patient ID or image as {other.folder / name}, which would be learnt "
                    f"from. List that one under test in {other.folder / SPLITS}."
                )


class Reader:
    """Reads a site's cases for one pipeline."""

    def __init__(self, folder: Path, pipeline: str) -> None:
        self.folder, self.pipeline = folder, load_pipeline(pipeline)
        self.declared = declare(pipeline, self.pipeline)
        self.vocabulary = Vocabulary.of(pipeline, self.pipeline.kinds)
        self.names = case_names(folder)
        self.splits = read_splits(folder, self.names)

    def read(
        self, labelled: Collection[str], needs: Sequence[str] = (), watch: Watch = iter
    ) -> list[SiteCase]:
        """Every case, or a `Refusal` that lists the unsound. Only those named must have labels."""
        cases, problems = [], []
        for name in watch(self.names):
            try:
                with naming(name):
                    cases.append(self._checked(name, name in labelled, needs))
            except Refusal as refusal:
                problems.append(str(refusal))
        if problems:
            count = f"{len(problems)} of the {len(self.names)} cases in {self.folder} can't be used"
            shown = f"; the first {_MOST_LISTED} are" * (len(problems) > _MOST_LISTED)
            raise Refusal("\n".join([f"{count}{shown}:", *problems[:_MOST_LISTED]]))
        check_apart(self.splits or {}, patients_of(cases))
        return cases

    def _checked(self, name: str, is_labelled: bool, needs: Sequence[str]) -> SiteCase:
        with opened(self.folder / name, self.declared) as contents:
            volumes = [volume for _, volume in contents.volumes(self.pipeline)]
            if not volumes:
                raise Refusal("It has no usable image: there is no volume beside the X-ray.")
            masks = self._labels(contents, volumes[0]) if is_labelled else {}
            patient = [image.tags.text("PatientID") for image in contents.instances[:1]]
        if is_labelled and (missing := [one for one in needs if one not in masks]):
            raise Refusal(
                f"It has no label for {', '.join(missing)}. Add labels/{missing[0]}.nii.gz."
            )
        organs = {s.name for s in self.vocabulary.structures if s.kind and not s.is_counted}
        if empty := [one for one in masks if one in needs and one in organs and not masks[one]]:
            raise Refusal(f"Its label for {empty[0]} is empty. Save the label again.")
        fingerprint = _fingerprint(volumes[0])
        return SiteCase(
            name,
            functools.partial(self._volumes, name),
            functools.partial(self._masks, name),
            fingerprint=fingerprint,
            patient=digest(patient) if any(patient) else fingerprint,
            structures=tuple(masks),
        )

    def _volumes(self, name: str) -> dict[str, Volume]:
        with opened(self.folder / name, self.declared) as contents:
            return dict(contents.volumes(self.pipeline))

    def _masks(self, name: str) -> dict[str, Mask]:
        with opened(self.folder / name, self.declared) as contents:
            return self._labels(contents, next(contents.volumes(self.pipeline))[1])

    def _labels(self, contents: Contents, image: Volume) -> dict[str, Mask]:
        for stray in contents.strays:
            if self.vocabulary.by_name(stem_of(stray)):
                raise Refusal(f"{stray} would not be read as a label. Move it into labels/.")
        return read_labels(contents, image.grid, self.vocabulary)


def for_training(
    folder: Path, pipeline: str, needs: Sequence[str] = (), watch: Watch = iter
) -> SiteFolder:
    """No test case. Unless some are listed for validation, a fifth of the patients are."""
    reader = Reader(folder, pipeline)
    splits = reader.splits or {"train": reader.names, "validation": [], "test": []}
    cases = reader.read([*splits["train"], *splits["validation"]], needs, watch)
    train = [case for case in cases if case.name in splits["train"]]
    aside = splits["validation"] or _set_aside(train)
    train = [case for case in train if case.name not in aside]
    if not train:
        raise Refusal(
            f"{folder} leaves no case to train on. It needs at least two patients outside the "
            "test split, of whom one is set aside for validation."
        )
    held_out = [case for case in cases if case.name in (*aside, *splits["test"])]
    return SiteFolder(train, [case for case in held_out if case.name in aside], folder, held_out)


def patients_of(cases: Sequence[SiteCase]) -> list[list[str]]:
    """The cases' names, in groups that share a Patient ID or an image."""
    return by_patient({case.name: (case.patient, case.fingerprint) for case in cases})


def _set_aside(cases: Sequence[SiteCase]) -> list[str]:
    patients = sorted(patients_of(cases), key=digest)
    chosen = patients[: max(round(len(patients) * _VALIDATION_SHARE), 1)]
    return [name for patient in chosen for name in patient]


def case_names(folder: Path) -> list[str]:
    """Those of its folders, but for hidden ones."""
    try:
        inner = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}. Name a folder with --data.") from None
    if not inner:
        raise Refusal(f"{folder} is empty. Give each case a folder in it.")
    names = sorted(path.name for path in inner if path.is_dir())
    if not names:
        raise UsageError(
            f"{folder} holds files, but no cases. Name the folder that has a folder for each "
            f"case, or that of the public data, which has {SPLITS}."
        )
    return names


def check_outside(out: Path, folder: Path) -> None:
    """Raise unless `--out` lies outside a folder of cases."""
    if out.resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"In {folder}, {out} would pass for a case. Choose another --out.")


def _fingerprint(volume: Volume) -> str:
    """The same for DICOM and for its conversion to NIfTI, in any order of axes."""
    content = hashlib.sha256()
    for plane in upright(volume):
        content.update(np.ascontiguousarray(plane, np.float32).data)
    return content.hexdigest()
