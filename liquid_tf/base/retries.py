"""Repeats a request while its server is down or overloaded, and tells that from a final answer."""

import errno
import logging
import math
import random
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from liquid_tf.base import interrupts

# A request is given up once the pauses between its attempts add up to this.
RETRY_SECONDS = 150.0
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 8.0
# A request that timed out has waited already, so it counts as a pause of this length.
_TIMEOUT_SECONDS = 30
# A job that has just failed or been interrupted cleans up, which must not start another wait.
_CLEAN_UP_SECONDS = 5

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_ERRNOS = (errno.EBUSY, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH)
# By name, as the libraries are optional. Subclasses count too.
_TRANSIENT_CLASSES = frozenset(
    {"ConnectionError", "TimeoutError", "IncompleteRead", "gaierror"}  # Python and requests
    | {"HTTPClientError", "IncompleteReadError", "ResponseParserError"}  # botocore
    | {"ClientConnectionError", "ClientPayloadError"}  # aiohttp
    | {"ServiceRequestError", "ServiceResponseError"}  # Azure
    | {"AbortedError", "DeadlineExceededError", "UnavailableError"}  # TensorFlow
)
# tensorflow-io reports these only as text.
_TRANSIENT_TEXT = re.compile(r"\b(curlCode|SlowDown|Service ?Unavailable|response code: 50[0234])")

_jitter = random.SystemRandom()  # Users seed the module's own generator, and datasets draw on it.

T = TypeVar("T")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def http_status(error: BaseException) -> int | None:
    """The status of the answer behind an error. Each library keeps it in another place."""
    for cause in causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(cause, name, None), int) and 400 <= status < 600:
                return status
    return None


def is_transient(error: BaseException) -> bool:
    """Looks at the causes too, as fsspec reports an HTTP server that is down as a missing file."""
    if http_status(error) in _TRANSIENT_STATUSES:
        return True
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes(error)):
        return False
    for cause in causes(error):
        classes = {kind.__name__ for kind in type(cause).__mro__}
        if "SSLError" in classes:
            return False
        if classes & _TRANSIENT_CLASSES or getattr(cause, "errno", None) in _TRANSIENT_ERRNOS:
            return True
    is_final = isinstance(error, FileNotFoundError | PermissionError)
    return not is_final and bool(_TRANSIENT_TEXT.search(str(error)))


def _attempt(request: Callable[[], T], seconds: float | None) -> Future[T] | None:
    """The finished request, or None after `seconds`. It then goes on, on a daemon thread."""
    answer: Future[T] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer if interrupts.wait(answer, seconds) else None


class Server:
    """The state that all requests to one host or bucket share, so that an outage is logged once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[object] = set()  # A token for each request that has failed twice.
        self._gave_up_at = -math.inf

    def _log_once(self, token: object, message: str) -> None:
        with self._lock:
            is_first = not self._waiting
            self._waiting.add(token)
        if is_first:
            logging.getLogger("liquid_tf").warning(
                f"{message.rstrip('.')}. Retrying for at least {RETRY_SECONDS:g} seconds."
            )

    def call(
        self, request: Callable[[], T], deadline: float | None, explain: Callable[[Exception], str]
    ) -> T:
        """Returns the request's result, or raises its last error.

        Args:
            request: Runs on a thread of its own, perhaps several times.
            deadline: The most seconds for all attempts together.
            explain: Gives the log's message for an error.
        """
        start, token = time.monotonic(), object()
        pause, paused = FIRST_PAUSE_SECONDS, 0.0
        cleans_up = start - self._gave_up_at < _CLEAN_UP_SECONDS
        cleans_up |= interrupts.came_within(_CLEAN_UP_SECONDS)
        try:
            while True:
                left = None if deadline is None else max(start + deadline - time.monotonic(), 0)
                if (answer := _attempt(request, left)) is None:
                    raise TimeoutError(f"It gave no answer in {deadline} seconds.")
                error = answer.exception()
                if not isinstance(error, Exception) or not is_transient(error):
                    self._gave_up_at = -math.inf
                    return answer.result()
                if cleans_up or paused >= RETRY_SECONDS:
                    self._gave_up_at = time.monotonic()
                    raise error
                if paused:  # A single failure is not worth a line.
                    self._log_once(token, explain(error))
                seconds = pause * _jitter.uniform(0.5, 1)
                interrupts.sleep(seconds, since=start)
                paused += _TIMEOUT_SECONDS if isinstance(error, TimeoutError) else seconds
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        finally:
            self._waiting.discard(token)
