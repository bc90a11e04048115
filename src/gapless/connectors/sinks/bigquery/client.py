"""Wraps Google's client with short retries and our errors. The worker does the long waiting."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from google.api_core.exceptions import GoogleAPIError, RetryError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery

from gapless.errors import GaplessError, InvalidInput, Superseded, Unavailable

STALE = "gapless: the cursors have moved"
"""The error that a script raises when it is fenced."""
CALL: dict[str, Any] = {"retry": bigquery.DEFAULT_RETRY.with_timeout(20), "timeout": 60}
JOB_SECONDS = 3600

_TRANSIENT = {
    *("backendError", "internalError", "rateLimitExceeded", "tableUnavailable"),
    *("jobBackendError", "jobInternalError", "jobRateLimitExceeded"),
}
_FIXES = {
    "accessDenied": "Grant BigQuery Job User on the project, and Data Editor on the dataset.",
    "notFound": "Check the sink's url. The dataset must exist.",
    "quotaExceeded": "Raise commit_every, or wait until the quota has refilled.",
}


def connect(project: str, emulator: str | None) -> bigquery.Client:
    if emulator is None:
        return bigquery.Client(project)
    anonymous = AnonymousCredentials()  # type: ignore[no-untyped-call]
    return bigquery.Client(project, anonymous, client_options={"api_endpoint": emulator})


@contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except (GoogleAPIError, GoogleAuthError, OSError) as error:
        raise translate(error) from error


def translate(error: BaseException) -> GaplessError:
    if isinstance(error, RetryError) and error.cause:
        error = error.cause
    first = next(iter(getattr(error, "errors", None) or ()), None)
    details = first if isinstance(first, dict) else {}
    text = str(details.get("message") or error).partition("\n")[0].rstrip(".")[:500]
    if isinstance(error, OSError | TransportError):
        return Unavailable(f"BigQuery cannot be reached: {text or 'no answer'}. Check the network.")
    if isinstance(error, GoogleAuthError) and error.retryable:
        return Unavailable(f"BigQuery's credentials cannot be renewed now: {text}.")
    if isinstance(error, GoogleAuthError):
        return InvalidInput(
            f"BigQuery needs credentials: {text}. Set GOOGLE_APPLICATION_CREDENTIALS, or run "
            "`gcloud auth application-default login`."
        )
    if STALE in text:
        return Superseded("Another process has written to BigQuery meanwhile.")
    code, reason = getattr(error, "code", None) or 0, details.get("reason", "")
    if reason in _TRANSIENT or code == 429 or code >= 500 or "concurrent update" in text:
        return Unavailable(f"BigQuery: {text}.")
    return GaplessError(f"BigQuery: {text}. {_FIXES.get(reason, '')}".rstrip())
