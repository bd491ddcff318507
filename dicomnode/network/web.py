"""DICOMweb as a client: QIDO-RS, WADO-RS and STOW-RS."""

import ssl
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from http import HTTPStatus
from io import BytesIO
from pathlib import Path
from typing import Any, cast

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset, FileDataset, dcmread
from pydicom.errors import InvalidDicomError
from requests.adapters import HTTPAdapter
from requests.exceptions import ChunkedEncodingError
from retrying import RetryError

from dicomnode.config import WebPeer
from dicomnode.errors import Refusal, UsageError
from dicomnode.imaging.tags import UNREADABLE
from dicomnode.network.archive import MOST_ANSWERS, Answers, Order, Tally
from dicomnode.network.calling import Unreachable
from dicomnode.network.entity import Entity
from dicomnode.network.identifiers import UNIQUE_KEYS, Query, Row, row_of
from dicomnode.network.sender import Answer, answer_to
from dicomnode.network.storage import Inbox
from dicomnode.network.tls import tls_cause, tls_context

PAGE = 1000
_AS_STORED = (("application/dicom", "*"),)
_NEVER = (400, 409, 413, 415, 422)
"""The statuses that are about the object. Any other is about the server, or our access to it."""


class WebArchive:
    """An `Archive`, which also takes objects."""

    methods: Sequence[str] = ("wado",)

    def __init__(self, entity: Entity, peer: WebPeer) -> None:
        self.entity, self.peer = entity, peer
        self._session = session = requests.Session()
        # Patient data and secrets go to the configured address, and by no proxy or redirection.
        session.trust_env, session.max_redirects = False, 0
        session.mount(peer.url, _Breakable(entity))
        if peer.tls and (tls := entity.tls):
            session.verify, session.cert = str(tls.trusted), (str(tls.certificate), str(tls.key))
        self._warning = ""

    def close(self) -> None:
        """Close the connections."""
        self._session.close()

    def find(self, query: Query) -> Answers:
        """Page by page until one brings nothing new, as a server may cap each."""
        rows: dict[str, Row] = {}
        offset = 0
        while len(rows) < MOST_ANSWERS:
            known = len(rows)
            page = self._page(query, offset, PAGE)
            rows |= {row.get(UNIQUE_KEYS[query.level], ""): row for row in page}
            offset += len(page)
            if len(rows) == known:
                has_more = "additional results" in self._warning or len(page) == PAGE
                cut = f"gives no more than {known} matches of a query" if has_more else None
                return Answers(list(rows.values()), cut)
        return Answers(list(rows.values()), f"has more than {MOST_ANSWERS} matches")

    def probe(self) -> None:
        """Ask for one study. Raises `Unreachable`."""
        self._page(Query("STUDY", {}), 0, 1)

    def _page(self, query: Query, offset: int, limit: int) -> list[Row]:
        keys = dict(query.keys)
        depth = ("STUDY", "SERIES", "IMAGE").index(query.level)
        parents = [keys.pop(key) for key in ("StudyInstanceUID", "SeriesInstanceUID")[:depth]]
        with self._client(self.peer.timeout_seconds) as client:
            search: Any = (
                client.search_for_studies, client.search_for_series, client.search_for_instances,
            )[depth]  # fmt: skip
            filters = {key: value for key, value in keys.items() if value}
            found = search(
                *parents, limit=limit, offset=offset, fields=list(keys), search_filters=filters
            )
            return [row_of(Dataset.from_json(one, lambda *_: None)) for one in found]

    def retrieve(self, method: str, order: Order, inbox: Inbox) -> Tally:
        """One object is in memory at a time."""
        deadline, problem = time.monotonic() + self.peer.retrieve_seconds, None
        with closing(self._objects(order)) as objects:
            for data in objects:
                inbox.prepare()
                inbox.write(data)
                try:
                    inbox.keep()
                except Refusal as refusal:
                    problem = f"sent an object that {refusal}"
                if time.monotonic() > deadline or self.entity.is_closed:
                    return Tally(
                        f"took more than {self.peer.retrieve_seconds:g} s (retrieve_seconds)"
                    )
        return Tally(problem)

    def _objects(self, order: Order) -> Generator[bytes, None, None]:
        series = (order.study_uid, order.series_uid)
        with self._client(self.peer.retrieve_seconds) as client:
            datasets = (
                (client.retrieve_instance(*series, uid, _AS_STORED) for uid in order.uids)
                if order.uids
                else client.iter_series(*series, _AS_STORED)
            )
            for dataset in datasets:
                file = cast(FileDataset, dataset).buffer
                if not isinstance(file, BytesIO):  # pydicom keeps a deflated file only inflated
                    dataset.save_as(file := BytesIO())
                yield file.getvalue()

    def send(self, paths: Sequence[Path], may_send: Callable[[Path], bool]) -> Iterator[Answer]:
        """As `sender.send`, with one request for each object."""
        with closing(self._session):
            for path in paths:
                if not may_send(path):
                    return
                answer = self._store(dcmread(path))
                yield answer
                if answer.verdict in ("later", "away"):
                    return

    def _store(self, dataset: Dataset) -> Answer:
        try:
            with self._client(self.peer.timeout_seconds) as client:
                receipt = client.store_instances([dataset])
        except _Declined as declined:
            return Answer("never" if declined.status in _NEVER else "away", str(declined))
        except Unreachable as error:
            return Answer("away", str(error))
        for item in receipt.get("FailedSOPSequence") or ():
            return answer_to(item.get("FailureReason") or 0xC000)
        for item in receipt.get("ReferencedSOPSequence") or ():
            if item.get("ReferencedSOPInstanceUID") == dataset.SOPInstanceUID:
                return answer_to(item.get("WarningReason") or 0)
        # Any web server may answer 200, such as one that shows a login page.
        return Answer("away", "does not confirm that it has stored an object")

    @contextmanager
    def _client(self, seconds: float) -> Iterator[DICOMwebClient]:
        """The libraries' own messages are never passed on: they quote the query."""
        if self.entity.is_closed:
            raise Unreachable("was not called, as the node is stopping")
        try:
            self._sign_in()
            client = DICOMwebClient(
                self.peer.url,
                self._session,
                callback=self._note_warning,
                permissive_uid=True,
                timeout=(self.peer.connect_seconds, seconds),
            )
            client.set_http_retry_params(retry=False)
            yield client
        except UsageError as error:
            raise Unreachable(f"can't be called ({str(error).rstrip('.')})") from None
        except requests.HTTPError as error:
            raise _Declined(error.response.status_code) from None
        except RetryError as error:
            raise _Declined(error.last_attempt.value.status_code) from None
        except requests.RequestException as error:
            raise Unreachable(_trouble(error)) from None
        except (*UNREADABLE, InvalidDicomError, SyntaxError):
            raise Unreachable("gives an answer that is not DICOMweb") from None

    def _sign_in(self) -> None:
        if self.peer.tls and self.entity.tls:
            tls_context(self.entity.tls, False)  # it names a file that can't be used
        secret = self.peer.secret()
        if secret and self.peer.username:
            self._session.auth = (self.peer.username.encode(), secret.encode())  # type: ignore[assignment]
        elif secret:
            self._session.headers["Authorization"] = f"Bearer {secret}"

    def _note_warning(self, response: requests.Response, **_: object) -> None:
        self._warning = response.headers.get("Warning", "")


class _Breakable(HTTPAdapter):
    """Tells the entity of each connection, so that a stalled server can't delay a stop."""

    def __init__(self, entity: Entity) -> None:
        super().__init__()
        self._entity = entity

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        kind = type(pool).ConnectionCls

        def connection(**settings: Any) -> Any:
            self._entity.web_connections.add(made := kind(**settings))
            return made

        pool.ConnectionCls = connection
        return pool


class _Declined(Unreachable):
    def __init__(self, status: int) -> None:
        phrase = next((f" ({one.phrase})" for one in HTTPStatus if one == status), "")
        super().__init__(f"answered HTTP {status}{phrase}")
        self.status = status


def _trouble(error: requests.RequestException) -> str:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__context__
    if isinstance(cause, ssl.SSLError):
        return f"fails the TLS handshake ({tls_cause(cause)})"
    if isinstance(error, requests.TooManyRedirects):
        return "redirects the request; give its final address as url"
    if isinstance(error, requests.JSONDecodeError):
        return "gives an answer that is not DICOMweb"
    return "broke off its answer" if isinstance(error, ChunkedEncodingError) else "does not answer"
