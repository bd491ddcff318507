"""The pipeline and models that a job names, as a worker finds them. No other versions will do."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dicomnode.errors import Unsound, UsageError
from dicomnode.sdk import Model, Pipeline
from dicomnode.worker.discovery import declare
from dicomnode.worker.job import EARLIER_RESULT, SITE_MODELS, Job, read_result
from dicomnode.worker.models import load_model


class Kit:
    """A revision's findings are made already, so it needs only the models that `report` uses."""

    def __init__(self, folder: Path, job: Job, pipeline: type[Pipeline]) -> None:
        self.pipeline, self._job, self._folder = pipeline, job, folder
        self._declared, self._loaded = declare(job.pipeline, pipeline), dict[str, Model]()
        if job.version != self._declared.version or job.site_models.keys() - self._declared.models:
            raise self._changed()
        if job.revision:
            self.evidence = read_result(folder / EARLIER_RESULT)["evidence"]
            return
        for name in job.site_models:
            self.model(name)
        if job.models != self._declared.models:
            raise self._changed()
        self.evidence = self._declared.evidence

    def model(self, name: str) -> Model:
        """For `Case.model`."""
        if name not in self._declared.models:
            raise Unsound(f"It has no model {name!r}. Put that folder in models/.")
        if name not in self._loaded:
            with self._taking_up(name) as folder:
                self._loaded[name] = load_model(folder)
        return self._loaded[name]

    @contextmanager
    def _taking_up(self, name: str) -> Iterator[Path]:
        """Gives the folder that holds just the version which the job names."""
        if name not in self._job.site_models:
            if self._job.models.get(name) != self._declared.models[name]:
                raise self._changed()
            yield self.pipeline.model_folders()[name]
            return
        copy, origin = self._folder / SITE_MODELS / name, self._job.site_models[name]
        try:
            self._declared = self._declared.using([(name, copy)])
            if (version := self._job.models[name]) != self._declared.models[name]:
                raise UsageError(f"{copy} no longer holds {name} {version}. Run the job anew.")
            yield copy
        except UsageError as error:
            raise UsageError(str(error).replace(str(copy), str(origin))) from None

    def _changed(self) -> UsageError:
        name = self._job.pipeline
        if self._job.revision:
            return UsageError(f"{name} has changed since it made these findings. Run it anew.")
        return UsageError(f"The worker has other versions of {name}. Restart, and retry.")
