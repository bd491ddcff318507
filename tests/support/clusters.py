"""A real scheduler and worker processes, on loopback."""

from contextlib import ExitStack
from itertools import count

import trustme

from tests.support.cohorts import rows_of
from tests.support.programs import BIN, background, dicomnode, free_port, stats, until


def tls_keys(folder):
    """The keys of `[workers]` for a certificate from a new authority."""
    folder.mkdir(exist_ok=True)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    own = authority.issue_cert("localhost")
    own.private_key_pem.write_to_path(folder / "key.pem")
    own.cert_chain_pems[0].write_to_path(folder / "own.pem")
    files = {"certificate": "own.pem", "key": "key.pem", "trusted": "ca.pem"}
    return "".join(f'{key} = "{folder / name}"\n' for key, name in files.items())


class Cluster(ExitStack):
    """Its processes end with the block. Workers keep their files under `scratch`."""

    def __init__(self, folder, tls=True):
        super().__init__()
        self.folder, self.scratch, self._numbers = folder, folder / "scratch", count()
        self.scratch.mkdir(parents=True)
        self.address = f"{'tls' if tls else 'tcp'}://127.0.0.1:{free_port()}"
        self.table = f'[workers]\nscheduler = "{self.address}"\n{tls_keys(folder) if tls else ""}'
        self.config = folder / "cluster.toml"
        self.config.write_text(self.table)

    def start(self, *command, env=(), ready=""):
        log = self.folder / f"{next(self._numbers)}.log"
        command = ("env", f"TMPDIR={self.scratch}", *env, *command)
        process = self.enter_context(background(*command, log=log))
        until(lambda: ready in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def scheduler(self):
        return self.start(BIN / "dicomnode", "scheduler", "--config", self.config, ready="listen")

    def worker(self, *options, env=()):
        command = (BIN / "dicomnode", "worker", "--config", self.config, *options)
        return self.start(*command, env=env, ready="has joined")

    def job_folders(self):
        """While workers make and remove them."""
        return [path for path in stats(self.scratch) if path.name.startswith("job-")]


def both_ways(cluster, pipeline, folder):
    """The rows for the studies in `folder/in`: from a local worker, and from the cluster."""
    for out, options in (("local", []), ("remote", ["--config", cluster.config])):
        done = dicomnode("run", pipeline, "in", "--out", out, *options, cwd=folder)
        assert done.returncode == 0, done.stdout + done.stderr
        yield sorted(rows_of(folder / out), key=lambda row: row["folder"])
