"""The pipeline and models that a job names, as a worker finds them. No other versions will do."""

from pathlib import Path

from dicomnode.errors import UsageError
from dicomnode.sdk import Model, Pipeline
from dicomnode.worker.discovery import declare
from dicomnode.worker.job import EARLIER_RESULT, SITE_MODELS, Job, read_result
from dicomnode.worker.models import load_model


class Kit:
    """A revision's findings are made already, so it needs only the models that `report` uses."""

    def __init__(self, folder: Path, job: Job, pipeline: type[Pipeline]) -> None:
        self.pipeline, self._job, self._folder = pipeline, job, folder
        self._declared, self._loaded = declare(job.pipeline, pipeline), dict[str, Model]()
        if job.version != self._declared.version:
            raise self._changed()
        if job.revision:
            self.evidence = read_result(folder / EARLIER_RESULT)["evidence"]
            return
        for name in job.site_models:
            self._take_up(name)
        if job.models != self._declared.models:
            raise self._changed()
        self.evidence = self._declared.evidence

    def model(self, name: str) -> Model:
        """For `Case.model`."""
        if name not in self._loaded:
            self._loaded[name] = load_model(self._folder_of(name))
        return self._loaded[name]

    def _folder_of(self, name: str) -> Path:
        if name not in self._declared.models:
            raise UsageError(
                f"{self._job.pipeline} has no model {name!r}. Put its folder in models/."
            )
        if name in self._job.site_models:
            return self._take_up(name)
        if self._job.models.get(name) != self._declared.models[name]:
            raise self._changed()
        return self.pipeline.model_folders()[name]

    def _take_up(self, name: str) -> Path:
        copy = self._folder / SITE_MODELS / name
        fix = "Run it anew" if self._job.revision else "Try again"
        changed = UsageError(
            f"{self._job.site_models[name]} no longer holds {name} {self._job.models[name]}. {fix}."
        )
        try:
            self._declared = self._declared.using([(name, copy)])
        except UsageError:
            raise changed from None
        if self._declared.models[name] != self._job.models[name]:
            raise changed
        return copy

    def _changed(self) -> UsageError:
        name = self._job.pipeline
        if self._job.revision:
            return UsageError(f"{name} has changed since it made these findings. Run it anew.")
        return UsageError(f"The worker has other versions of {name}. Restart, and retry.")
