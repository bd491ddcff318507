import pytest

from dicomnode.errors import UsageError
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.worker.requests import jobs_for
from dicomnode.worker.runner import run_job
from tests.support.scans import series


@pytest.mark.parametrize("other", [{"version": "0.9"}, {"models": {"spot": "1.0"}}])
def test_a_job_for_other_versions_gives_no_result(tmp_path, other):
    series(tmp_path / "in")
    (job,) = jobs_for([tmp_path / "in"], declare("bright", load_pipeline("bright")), {}, tmp_path)
    job.model_copy(update=other).lay_out(tmp_path / "job")
    with pytest.raises(UsageError, match="other versions"):
        run_job(tmp_path / "job")
    assert not list((tmp_path / "job").glob("result*"))
