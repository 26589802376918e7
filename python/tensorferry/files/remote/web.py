"""Files at HTTP URLs.

They are fetched through fsspec's session, so its settings apply, but not through its file class, which
hides the status and the version of each answer.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from tensorferry.files.remote.access import TransientError, attempt, resolve
from tensorferry.files.remote.objects import RemoteFile, Version
from tensorferry.files.spool import CHUNK, Spool

Result = TypeVar("Result")

_FIRST_BYTES = 16 << 10  # Most headers fit, and a model may have a hundred shards.
_PARTIAL, _PAST_THE_END = 206, 416
_ABSENT, _DENIED, _TRANSIENT = (404, 410), (401, 403), (408, 425, 429, 500, 502, 503, 504)
_SECONDS_OF_SILENCE = 60


class WebFile(RemoteFile):
    """It is read by ranges if the server has them, and if its answers would show a change."""

    @staticmethod
    def find(url: str) -> WebFile | None:
        """Ask for the first bytes. A HEAD request would not tell whether ranges work, and signed URLs refuse it."""

        async def examine(response: Any) -> WebFile | None:
            if response.status in _ABSENT:
                return None
            version = _version(response)
            if response.status != _PARTIAL or not version.size or not _shows_changes(response):
                return WebFile(url, version, has_ranges=False)
            return WebFile(url, version, has_ranges=True, start=await response.read())

        return attempt(f"read {url}", lambda: _get(url, (0, _FIRST_BYTES), examine))

    def confirm(self) -> None:
        """Each answer has been checked already."""

    def _get_range(self, begin: int, end: int) -> bytes:
        async def receive(response: Any) -> bytes:
            self._expect_unchanged(_version(response))
            if not response.headers.get("Content-Range", "").startswith(f"bytes {begin}-"):
                raise TransientError("the server did not send the range that was asked for")
            return bytes(await response.read())

        return _get(self.url, (begin, end), receive)

    def _get_all(self, spool: Spool) -> None:
        async def receive(response: Any) -> None:
            if response.status in _ABSENT:
                self._expect_unchanged(None)
            async for chunk in response.content.iter_chunked(CHUNK):
                spool.write(chunk)

        _get(self.url, None, receive)
        # One answer is still a mixture if the file is rewritten in place meanwhile.
        if self.version.tag or self.version.modified:
            now = WebFile.find(self.url)
            self._expect_unchanged(now.version if now else None)


def _get(url: str, part: tuple[int, int] | None, receive: Callable[[Any], Awaitable[Result]]) -> Result:
    """Make one request, and hand `receive` the answer unless it is a refusal."""
    filesystem, _ = resolve(url)
    import aiohttp
    from fsspec.asyn import sync

    # Ranges count stored bytes, and a compressed file is unpacked later anyway.
    options = {"auto_decompress": False, **filesystem.kwargs}
    options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
    if part:
        options["headers"]["Range"] = f"bytes={part[0]}-{part[1] - 1}"
    if "timeout" not in filesystem.client_kwargs:  # aiohttp would end any download after five minutes.
        limits = {"sock_connect": _SECONDS_OF_SILENCE, "sock_read": _SECONDS_OF_SILENCE}
        options.setdefault("timeout", aiohttp.ClientTimeout(**limits))

    async def request() -> Result:
        session = await filesystem.set_session()
        try:
            async with session.get(filesystem.encode_url(url), **options) as response:
                _check_status(response)
                return await receive(response)
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            if isinstance(error, aiohttp.ClientSSLError):
                raise
            raise TransientError(str(error) or type(error).__name__) from error

    result: Result = sync(filesystem.loop, request)
    return result


def _check_status(response: Any) -> None:
    if response.status in (200, _PARTIAL, _PAST_THE_END, *_ABSENT):
        return
    answer = f"the server answered {response.status} {response.reason}"
    if response.status in _TRANSIENT:
        pause = response.headers.get("Retry-After", "")
        raise TransientError(answer, float(pause) if pause.isdecimal() else 0.0)
    raise (PermissionError if response.status in _DENIED else OSError)(answer)


def _version(response: Any) -> Version:
    headers = response.headers
    size = headers.get("Content-Range", headers.get("Content-Length", "")).rpartition("/")[2]
    return Version(
        int(size) if size.isdecimal() else 0, _time(headers, "Last-Modified"), headers.get("ETag", "")
    )


def _shows_changes(response: Any) -> bool:
    """Whether the file cannot change without changing its version. Times are in whole seconds."""
    version = _version(response)
    has_strong_tag = bool(version.tag) and not version.tag.startswith("W/")
    return has_strong_tag or 0 < version.modified < _time(response.headers, "Date")


def _time(headers: Any, name: str) -> float:
    try:
        return parsedate_to_datetime(headers.get(name, "")).timestamp()
    except ValueError:
        return 0.0
