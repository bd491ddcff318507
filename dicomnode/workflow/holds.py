"""When a study's images contradict each other, so that a person must decide."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from dicomnode.hashing import digest
from dicomnode.imaging.files import content_of
from dicomnode.imaging.instances import Instance

Keep = Literal["first", "last"]
_MIXED = "Correct the images where they came from, and send the whole series again."


@dataclass(frozen=True)
class Arrival:
    """A file in the spool. `id` counts up as files first arrive."""

    id: int
    image: Instance
    at: float = 0.0
    """When it last came."""


class Hold(BaseModel):
    """Why a job may not run, and what releasing it does."""

    reason: str
    keys: list[str]
    """The doubts that a release overrules."""
    set_aside: dict[Keep, list[int]]
    """For each choice that leaves sound series, the files that it leaves out."""


class Contents:
    """A study's images, latest first.

    `versions` are those that are no mere copy of a later one. `elsewhere` pairs each series with
    any other study in which some of its SOP Instance UIDs have arrived. `lost` are the ids of
    files that are no longer in the spool.
    """

    def __init__(
        self,
        arrivals: Sequence[Arrival],
        versions: Sequence[Instance],
        elsewhere: Collection[tuple[str, str]] = (),
        lost: Sequence[int] = (),
    ) -> None:
        self.lost, self.twin_studies = lost, {study_uid for _, study_uid in elsewhere}
        self._files: dict[str, list[Arrival]] = defaultdict(list)
        for arrival in sorted(arrivals, key=lambda a: (a.image.damage is not None, a.id)):
            self._files[arrival.image.uid].append(arrival)
        self._versions: dict[str, list[Instance]] = defaultdict(list)
        for image in versions:
            self._versions[image.uid].append(image)
        self._identities = sorted({image.identity for image in versions})
        self._elsewhere = elsewhere

    @property
    def images(self) -> list[Instance]:
        """Each image once, as it came last."""
        return [versions[0] for versions in self._versions.values()]

    def last_came(self, uid: str) -> float:
        """When an image did, in any version."""
        return max(arrival.at for arrival in self._files[uid])

    def fingerprint(self, uids: Iterable[str]) -> str:
        """Changes when another version of an image is chosen, and not when a copy arrives."""
        return digest([self._files[uid][0].image.path.name for uid in uids])

    def essence(self, uids: Iterable[str]) -> str:
        """The same for the same images in any encoding. It decodes them, so it is slow."""
        return digest(
            [content_of(self._versions[uid][0]) for uid in sorted({*uids} & {*self._versions})]
        )

    def hold(
        self, series_uids: Collection[str], accepted: Collection[str], others: dict[str, str]
    ) -> Hold | None:
        """What stops a job on some series. `others` are further doubts, as sentences by key."""
        doubts = {**self._doubts(series_uids), **others}
        doubts = {key: sentence for key, sentence in doubts.items() if key not in accepted}
        uids = [
            uid
            for uid, versions in self._versions.items()
            if any(image.series_uid in series_uids for image in versions)
        ]
        changed = [uid for uid in uids if len(self._versions[uid]) > 1]
        chosen: dict[Keep, dict[str, Instance]] = {
            "first": {uid: self._files[uid][0].image for uid in uids},
            "last": {uid: self._versions[uid][0] for uid in uids},
        }
        set_aside = {
            keep: [a.id for uid in changed for a in self._files[uid] if a.image is not kept[uid]]
            for keep, kept in chosen.items()
            if not _mixes_patients(kept.values())
        }
        if set_aside and not (doubts or changed):
            return None
        sentences = list(dict.fromkeys(doubts.values()))
        if changed:
            count = f"{len(changed)} image{'s' * (len(changed) > 1)}"
            sentences.append(f"{count} came again under the same UID, with other content.")
        reason = " ".join([*sentences, _advice(list(set_aside), bool(changed))])
        return Hold(reason=reason, keys=sorted(doubts), set_aside=set_aside)

    def _doubts(self, series_uids: Collection[str]) -> dict[str, str]:
        doubts = {
            digest(
                pair
            ): "Images with the same UIDs also came as part of another study, which is held too."
            for pair in self._elsewhere
            if pair[0] in series_uids
        }
        if len(self._identities) > 1:
            columns = zip(Instance.IDENTITY, zip(*self._identities, strict=True), strict=True)
            differing = ", ".join(name for name, values in columns if len(set(values)) > 1)
            sentence = f"The study names different patients: its images differ in {differing}."
            doubts |= {digest([s, one]): sentence for s in series_uids for one in self._identities}
        return doubts


def _mixes_patients(images: Iterable[Instance]) -> bool:
    pairs = {(image.series_uid, image.identity) for image in images}
    return len(pairs) > len({series_uid for series_uid, _ in pairs})


def _advice(choices: Sequence[Keep], has_versions: bool) -> str:
    if not choices:
        return f"One series has images of both. {_MIXED}"
    if not has_versions:
        return "Check the study, then release or withdraw this job."
    options = " or ".join(f"the {keep} (--keep {keep})" for keep in choices)
    return f"Check which version is right, then release this job with {options}."
