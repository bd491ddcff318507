"""What one case's folder holds: the images of one job, and label files."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging.files import Found, Named, files_under, is_nifti, read_files
from dicomnode.imaging.instances import Instance, read_instance
from dicomnode.imaging.selection import takes_projections
from dicomnode.imaging.stacks import stack_of
from dicomnode.sdk import Pipeline, Volume
from dicomnode.worker.cases import input_of, volume_of_input
from dicomnode.worker.discovery import Declaration
from dicomnode.worker.job import Job
from dicomnode.worker.requests import jobs_in

_LABELS = ("label", "labels")


@dataclass(frozen=True)
class Contents:
    """Files that came out of a zip last only as long as `opened` does."""

    job: Job
    images: Mapping[Path, Instance]
    maps: Sequence[Named]
    masks: Sequence[Named]
    segs: Sequence[Instance]
    strays: Sequence[str]
    """NIfTI files that are neither image nor label."""

    @property
    def instances(self) -> list[Instance]:
        """The DICOM files that the job takes, if it takes no NIfTI."""
        sources = [source for some in self.job.inputs.values() for source in some]
        return [self.images[s.path] for s in sources] if all(s.frames for s in sources) else []

    @property
    def arguments(self) -> list[str]:
        """What gives `run` this job."""
        sources = [(name, source) for name, some in self.job.inputs.items() for source in some]
        paths = (str(s.path) if s.frames else f"{name}={s.path}" for name, s in sources)
        return list(dict.fromkeys(paths))

    def volumes(self, pipeline: type[Pipeline]) -> Iterator[tuple[str, Volume]]:
        """As the job would get them. An X-ray is no volume."""
        for name, sources in self.job.inputs.items():
            if not takes_projections(input_of(pipeline, name)):
                frames = [self.images[s.path].frames[n - 1] for s in sources for n in s.frames]
                stack = stack_of(frames) if frames else None
                yield name, volume_of_input(Path(), sources[0], input_of(pipeline, name), stack)


def stem_of(name: str) -> str:
    """A NIfTI file's name in lower case, without its folder and ending."""
    return PurePath(name).name.lower().partition(".nii")[0]


@contextlib.contextmanager
def opened(folder: Path, pipeline: Declaration) -> Iterator[Contents]:
    """A case's contents, or a `Refusal` unless its images make one sound job."""
    with tempfile.TemporaryDirectory(prefix="dicomnode-") as scratch:
        found = Found()
        files = list(files_under(folder.absolute(), Path(scratch), found))
        if not (files or found.skipped):
            raise Refusal("The folder is empty.")
        nifti = [file for file in files if is_nifti(file[1])]
        masks = [file for file in nifti if PurePath(file[1]).parent.name.lower() in _LABELS]
        maps = [file for file in nifti if file not in masks and stem_of(file[1]) in _LABELS]
        rest = [file for file in nifti if file not in (*maps, *masks)]
        named = [file for file in rest if stem_of(file[1]) in ("image", *pipeline.inputs)]
        dicom = [file for file in files if not is_nifti(file[1])]
        keep = [path for path, _ in named] if pipeline.prior else []
        read_files([*dicom, *(named or rest)], found, keep)
        strays = [file[1] for file in rest if file not in found.nifti]
        images = {image.path: image for image in found.images if not image.damage}
        segs = list(_segs([file for file in dicom if file[0] not in images]))
        yield Contents(_only_job(found, pipeline), images, maps, masks, segs, strays)


def _segs(files: Sequence[Named]) -> Iterator[Instance]:
    for path, name in files:
        with contextlib.suppress(Refusal):  # `read_files` has noted why
            instance = read_instance(path, name)
            if instance.tags.get("Modality") == "SEG":
                yield instance


def _only_job(found: Found, pipeline: Declaration) -> Job:
    try:
        job, *others = jobs_in(found, pipeline, {})
    except UsageError as error:
        raise Refusal(f"It has no usable image. {error}") from None
    if others:
        firsts = [next(iter(one.inputs.values()))[0].name for one in (job, *others) if one.inputs]
        raise Refusal(
            f"Its images make {len(others) + 1} jobs ({', '.join(firsts[:3])}). Give each scan a "
            "folder of its own, and call a label label.nii.gz."
        )
    if job.refusal:
        raise Refusal(f"It has no usable image. {job.refusal}")
    if found.unreadable:
        raise Refusal(f"{found.unreadable[0]}. Replace or remove it.")
    return job
