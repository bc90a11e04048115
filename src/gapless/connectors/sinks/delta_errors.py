"""Translates the errors of `deltalake`, whose types do not say what an object store answered."""

import re

from gapless.errors import Denied, GaplessError, InvalidInput, Unavailable

CONFLICT = "Another request was writing the same object. Check that nothing else writes there."
_NEEDS = "to list the bucket, and to get, put and delete the folder's objects"
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "InvalidToken")
_UNKNOWN_KEY = ("InvalidAccessKeyId", "SignatureDoesNotMatch")
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")


def translate(table: object, error: Exception) -> GaplessError:
    """Of an answer's body it keeps only the code, since S3 repeats a token that it refuses."""
    text = " ".join(re.sub(r"\x1b\[\d+m|↳", "", str(error)).split())
    if answer := re.search(r"non-2xx status code:? (\d{3})", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        method = re.search(r"Error performing ([A-Z]+) ", text)
        request = f"a {method[1]} request" if method else "a request"
        return _refusal(f"{table}: {request}", int(answer[1]), code[1] if code else "")
    text = text.rstrip(".")[:500]
    if isinstance(error, OSError) or "Error performing" in text:
        fix = "Check that it can be reached, is writable and has room."
        return Unavailable(f"{table}: {text}. {fix}")
    return GaplessError(f"{table}: {text}.")


def _refusal(request: str, status: int, code: str) -> GaplessError:
    cause = f"{request} got the answer {status} {code}".rstrip()
    if code in _NO_BUCKET:
        return InvalidInput(f"{cause}. Create the bucket, or correct the sink's url.")
    if code in _EXPIRED:
        return Denied(f"{cause}. Renew the credentials, and restart if they are in variables.")
    if code in _UNKNOWN_KEY or status == 401:
        return Denied(f"{cause}. Check the credentials in the environment.")
    if status == 403:
        return Denied(f"{cause}. Allow its credentials {_NEEDS}.")
    if status == 409:
        return Unavailable(f"{cause}. {CONFLICT}")
    if status in (408, 429) or status >= 500 or code == "RequestTimeout":
        return Unavailable(f"{cause}. The object store is busy or down.")
    return GaplessError(f"{cause}. Check the sink's url, and the region and the endpoint.")
