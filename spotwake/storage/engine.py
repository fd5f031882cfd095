"""The transfer engine moves the bytes of files to and from one container, with obstore.

obstore does TLS outside the interpreter's lock, so one process can use many connections and cores.
Its requests run on an event loop, since only its asynchronous calls can be cancelled. The callers
are ordinary threads, which also do the hashing and the reading and writing of files.

The proxy variables and `REQUESTS_CA_BUNDLE` apply as they do to Azure's SDK.
"""

import asyncio
import atexit
import queue
import re
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from datetime import UTC, datetime, timedelta
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import certifi
import requests
from azure.core.credentials import AccessToken, TokenCredential
from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    HttpResponseError,
    ResourceModifiedError,
    ResourceNotFoundError,
    ServiceResponseError,
)
from obstore.exceptions import BaseError
from obstore.store import AzureStore

from spotwake.azure.errors import first_line, without_queries
from spotwake.storage.limits import CHUNK_BYTES, Limits

Result = TypeVar("Result")
Check = Callable[[], None]
"""A check is called several times a second while a request waits, and cancels it by raising."""

_SCOPE = "https://storage.azure.com/.default"
_CHECK_SECONDS = 0.2
_ANSWER_SECONDS = 20
_MOST_PATIENCE = 6
_RENEWAL_SECONDS = 120
_EXIT_SECONDS = 2
_CANCELLING_SECONDS = 0.5
_ERRORS: dict[int, type[HttpResponseError]] = {
    HTTPStatus.UNAUTHORIZED: ClientAuthenticationError,
    HTTPStatus.NOT_FOUND: ResourceNotFoundError,
    HTTPStatus.PRECONDITION_FAILED: ResourceModifiedError,
}

_has_cancelled = threading.Event()


class Engine:
    """An engine makes single Put Blob and Get Blob requests, and raises the SDK's errors.

    `tries` counts a request's tries from 1. Each is given longer than the one before, since so many
    connections can also just be slow together.
    """

    def __init__(self, url: str, credential: TokenCredential | str | None, limits: Limits) -> None:
        self._credentials, self._limits = _Credentials(credential), limits
        self._connections = threading.Semaphore(limits.connections)
        self._loop = _running_loop()
        account, _, container = url.rpartition("/")
        # obstore takes any setting that is left out here from AZURE_* variables. Without a
        # provider it would look for credentials by itself, and end up at the metadata address.
        self._store = AzureStore(
            container,
            account_name="unused",
            endpoint=account,
            use_emulator=False,
            skip_signature=credential is None,
            credential_provider=self._credentials.current,
            client_options=_client_options(url),
            # These two quick retries hide a stale connection. The caller's own go on for longer.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
        )

    @staticmethod
    def can_address(name: str) -> bool:
        """Return whether obstore takes this blob name as it is. It refuses or alters some."""
        return not ({"", ".", ".."} & set(name.split("/")) or re.search(r"[\x00-\x1f\x7f]", name))

    def put(self, name: str, data: memoryview, check: Check, tries: int) -> None:
        self._credentials.renew()
        with self._connections:
            seconds = self._seconds_for(len(data), tries)
            self._await(
                lambda: self._store.put_async(name, data, use_multipart=False), seconds, check
            )

    def get(
        self, name: str, part: tuple[int, int] | None, etag: str | None, check: Check, tries: int
    ) -> Generator[bytes, None, None]:
        """Yield a blob's bytes as they arrive, or those from `part`'s start up to its end."""
        self._credentials.renew()
        options: Any = ({"range": part} if part else {}) | ({"if_match": etag} if etag else {})
        with self._connections:
            seconds = self._seconds_for(CHUNK_BYTES, tries)
            reply = self._await(
                lambda: self._store.get_async(name, options=options), seconds, check
            )
            chunks: Any = reply.stream(CHUNK_BYTES)
            try:
                while True:
                    yield self._await(lambda: anext(chunks), seconds, check)
            except StopAsyncIteration:
                return
            finally:  # only dropping the stream closes its connection, and a traceback would not
                chunks = None

    def _await(self, call: Callable[[], Awaitable[Result]], seconds: float, check: Check) -> Result:
        """Make the call on the event loop, and wait for its result in this thread.

        This happens for each chunk, where a task and a future of our own would cost too much.
        """
        begun: list[asyncio.Future[Result]] = []
        answers: queue.SimpleQueue[asyncio.Future[Result] | Exception] = queue.SimpleQueue()

        def begin() -> None:
            try:
                begun.append(asyncio.ensure_future(call()))
                begun[0].add_done_callback(answers.put)
            except Exception as error:
                answers.put(error)

        def cancel() -> None:
            for future in begun:
                if not future.cancel():
                    future.exception()  # or asyncio would log a failure that nobody has looked at

        check()
        deadline, answer = time.monotonic() + seconds, None
        self._loop.call_soon_threadsafe(begin)
        try:
            while answer is None:
                try:
                    answer = answers.get(timeout=_CHECK_SECONDS)
                except queue.Empty:
                    check()
                    if time.monotonic() > deadline:
                        said = f"Blob Storage gave no answer in {seconds:.0f} s"
                        raise ServiceResponseError(said) from None
        except BaseException:
            _has_cancelled.set()
            self._loop.call_soon_threadsafe(cancel)
            raise
        try:
            if isinstance(answer, Exception):
                raise answer
            return answer.result()
        except (BaseError, FileNotFoundError) as error:
            raise _as_azure_error(error) from None

    def _seconds_for(self, size: int, tries: int) -> float:
        seconds = _ANSWER_SECONDS + size / self._limits.slowest_bytes_per_second
        return seconds * min(tries, _MOST_PATIENCE)


class _Credentials:
    """These are the credentials that obstore asks for.

    They must not refer to the engine. The garbage collector cannot see a cycle through obstore's
    store, so that would never be freed, and its connections would stay open.
    """

    def __init__(self, credential: TokenCredential | str | None) -> None:
        self._credential = credential
        self._token, self._renewing = AccessToken("", 0), threading.Lock()

    def renew(self) -> None:
        """Renew the token if it expires soon. Doing so outside obstore keeps an error's type."""
        if self._credential and not isinstance(self._credential, str):
            with self._renewing:
                if self._token.expires_on - time.time() < _RENEWAL_SECONDS:
                    self._token = self._credential.get_token(_SCOPE)

    def current(self) -> Any:
        """Return the token to obstore, which asks again from five minutes before it expires."""
        if isinstance(self._credential, str):
            return {"sas_token": self._credential, "expires_at": None}
        token, expires_on = self._token
        return {"token": token, "expires_at": datetime.fromtimestamp(expires_on, UTC)}


@cache
def _running_loop() -> asyncio.AbstractEventLoop:
    # Once glibc has freed a large block, it keeps smaller ones for reuse. Until then it returns
    # each chunk's memory to the kernel, which has to clear it again for the next.
    bytes(12 * CHUNK_BYTES)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="transfers", daemon=True).start()
    atexit.register(_wait_for_obstores_threads)
    return loop


def _wait_for_obstores_threads() -> None:
    """Let obstore's threads get out of Python, since one that is in it at exit aborts the process.

    Such a thread hands a result to the event loop, and the caller can be done before it returns.
    It also enters Python once more after a cancellation, for which there is nothing to wait on.
    """
    time.sleep(_CANCELLING_SECONDS if _has_cancelled.is_set() else 0)
    deadline = time.monotonic() + _EXIT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.001)
        if sys._current_frames().keys() <= {each.ident for each in threading.enumerate()}:
            return


def _client_options(url: str) -> Any:
    """Return obstore's options, with the proxy and the CA certificates that the SDK would use."""
    with requests.Session() as session:
        settings = session.merge_environment_settings(url, {}, None, None, None)
    bundle = Path(certifi.where() if settings["verify"] is True else str(settings["verify"]))
    files = sorted(bundle.glob("*.[0-9]")) if bundle.is_dir() else [bundle]
    if proxy := requests.utils.select_proxy(url, settings["proxies"]):
        route = {"proxy_url": proxy if "://" in proxy else f"http://{proxy}"}
    else:  # only a proxy that is named and then excluded stops obstore reading the variables itself
        route = {"proxy_url": url, "proxy_excludes": urlsplit(url).hostname or ""}
    return route | {
        "root_certificate": b"\n".join(file.read_bytes() for file in files),
        "disable_system_certificates": True,
        "connect_timeout": "10s",
        "timeout": "1d",  # `Engine._await` has the deadlines
        # Azure's load balancer holds a closed connection's port for 4 minutes, so connections
        # are kept from one checkpoint to the next.
        "pool_idle_timeout": "20min",
    }


def _as_azure_error(error: Exception) -> AzureError:
    """Convert obstore's error, which has the status and the service's code only in its text."""
    if not (answer := re.search(r"non-2xx status code: (\d+)", str(error))):
        # The cause, such as a refused connection or an unknown authority, is in the debug text.
        cause = re.search(r'message: "(.+)"|(InvalidCertificate)\(\s*(\w+)', str(error))
        said = " ".join(filter(None, cause.groups())) if cause else first_line(error)
        reason = without_queries(said.rpartition(" - ")[2])
        return ServiceResponseError(f"A request to Blob Storage failed: {reason}")
    found = re.search(r"<Code>(\w+)</Code>", str(error))
    status, code = int(answer[1]), found[1] if found else ""
    converted = _ERRORS.get(status, HttpResponseError)(f"Blob Storage answered {status} {code}")
    vars(converted).update(status_code=status, error_code=code)
    return converted
