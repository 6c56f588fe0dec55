"""Reads a file by URL on the submitter's machine, and finds a URL that volunteers may be given."""

import ftplib
import http.client
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urldefrag, urlsplit

import requests
import urllib3

from bitdew.errors import BitdewError, printable, shorten
from bitdew.wire.origins import ftp_path

SILENCE = 60.0  # seconds
PRESIGNED_SECONDS = 7 * 24 * 3600  # the longest that S3 accepts

_URL = re.compile(r"(https?|ftp|s3)://", re.IGNORECASE)
_BLOCK = 4 * 1024 * 1024
_FAILURES = (
    OSError,
    EOFError,
    ValueError,
    ftplib.Error,
    http.client.HTTPException,
    urllib3.exceptions.HTTPError,
)


class _Problem(Exception):
    """A reason that is safe to show."""


class Remote:
    """An open file. Its size is 0 if the server does not tell."""

    def __init__(
        self,
        url: str,
        protocol: str,
        size: int,
        read: Callable[[int], bytes],
        share: Callable[[], str],
    ) -> None:
        self.name = _base_name(url, protocol)
        self.protocol = protocol
        self.size = size
        self._url, self._read, self._share = url, read, share
        self._position = 0
        self._ended = False
        self._failure: BitdewError | None = None

    def read(self, count: int) -> bytes:
        """This many of the stored bytes, or fewer where the file really ends."""
        if self._failure:  # a broken stream would now look as if it had ended
            raise self._failure
        try:
            with _explained("read", self._url):
                return b"".join(self._blocks(count))
        except BitdewError as error:
            self._failure = error
            raise

    def _blocks(self, count: int) -> Iterator[bytes]:
        while count > 0 and not self._ended:
            block = self._read(min(count, _BLOCK))
            if not block and self._position < self.size:
                raise _Problem("the download was cut off")
            self._ended = not block
            self._position += len(block)
            count -= len(block)
            yield block

    def shareable(self) -> str:
        """A URL for the same bytes that gives no credentials away."""
        with _explained("send volunteers to", self._url):
            return self._share()


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def redacted(url: str) -> str:
    """The URL without its login and its query, fit to be shown even if it is malformed."""
    scheme, rest = found.groups() if (found := re.match(r"(\w+://)(.*)", url, re.S)) else ("", url)
    before, at, after = rest.rpartition("@")
    # A password that was not escaped can hold any of the characters that end a host's name.
    if at and (":" in before or "@" in rest.partition("/")[0]):
        rest = "***" if re.search("[?#]", before) else f"***@{after}"
    return _one_line(scheme + re.sub(r"([?#]).*", r"\1***", rest, flags=re.S))


@contextmanager
def open_url(url: str) -> Iterator[Remote]:
    with ExitStack() as stack:
        with _explained("read", url):
            if not is_url(url):
                raise _Problem("only http, https, ftp and s3 URLs are known")
            opener = {"ftp": _open_ftp, "s3": _open_s3}.get(_split(url).scheme, _open_http)
            remote = opener(url, stack)
        yield remote


def _split(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and url.isprintable():
            return parts
    raise _Problem("the URL is malformed (a login's special characters must be %-escaped)")


def _base_name(url: str, protocol: str) -> str:
    parts = urlsplit(url)
    path = url if protocol == "s3" else unquote(parts.path)
    name = _one_line(re.split(r"[/\\]", path.rstrip("/"))[-1])
    return name if name not in ("", ".", "..") else str(parts.hostname)


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise _Problem("it holds a user name or a password")
    if parts.query:
        raise _Problem("the file's URL has a query, which may be a secret")
    return urldefrag(url).url


def _open_http(url: str, stack: ExitStack) -> Remote:
    parts = urlsplit(url)
    login = None
    if parts.username is not None:
        login = unquote_to_bytes(parts.username), unquote_to_bytes(parts.password or "")
    session = stack.enter_context(requests.Session())
    response = session.get(
        parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(),
        auth=requests.auth.HTTPBasicAuth(*login) if login else None,
        headers={"Accept-Encoding": "identity"},
        stream=True,
        timeout=SILENCE,
    )
    stack.enter_context(response)
    if response.status_code != 200:
        raise _Problem(_answered(response.status_code))

    def read(count: int) -> bytes:
        return response.raw.read(count, decode_content=False)

    def share() -> str:
        if any("Authorization" in hop.request.headers for hop in [*response.history, response]):
            source = "the URL" if login or "@" in urlsplit(response.url).netloc else ".netrc"
            raise _Problem(f"it was read with a user name and a password from {source}")
        if "Cookie" in response.request.headers:
            raise _Problem("it was read with a cookie")
        return _without_secrets(response.url)

    return Remote(url, "http", response.raw.length_remaining or 0, read, share)


def _open_ftp(url: str, stack: ExitStack) -> Remote:
    parts = urlsplit(url)
    name = ftp_path(parts.path)
    user, password = (
        unquote_to_bytes(text or "").decode("latin-1") for text in (parts.username, parts.password)
    )
    ftp = stack.enter_context(closing(ftplib.FTP(timeout=SILENCE, encoding="latin-1")))
    ftp.connect(str(parts.hostname), parts.port or ftplib.FTP_PORT)
    ftp.login(user, password)
    ftp.voidcmd("TYPE I")
    size = 0
    with suppress(ftplib.error_perm):  # not every server knows the command
        size = ftp.size(name) or 0
    data = stack.enter_context(ftp.transfercmd(f"RETR {name}"))

    def read(count: int) -> bytes:
        if block := data.recv(min(count, 256 * 1024)):
            return block
        data.close()
        try:
            ftp.voidresp()  # only this tells the end of a file from a cut
        except ftplib.all_errors:
            raise _Problem("the download was cut off") from None
        return b""

    return Remote(url, "ftp", size, read, lambda: _without_secrets(url))


def _open_s3(url: str, stack: ExitStack) -> Remote:
    # As with the AWS tools, a key is taken literally: ? and % mean nothing in it.
    bucket, _, key = url.partition("://")[2].partition("/")
    if "@" in bucket or ":" in bucket:
        raise _Problem("S3 credentials belong in the environment or in ~/.aws, not in the URL")
    if not key:
        raise _Problem("an S3 URL has the form s3://BUCKET/KEY")
    try:
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.exceptions import ClientError
        from botocore.session import Session
    except ImportError:
        raise _Problem("S3 needs botocore: pip install 'bitdew[s3]'") from None

    def client(signed: bool, region: str | None = None) -> Any:
        config = Config(
            signature_version="s3v4" if signed else UNSIGNED,
            connect_timeout=SILENCE,
            read_timeout=SILENCE,
            retries={"mode": "standard"},
        )
        return closing(session.create_client("s3", region_name=region, config=config))

    with _s3_problems():
        session = Session()
        has_credentials = session.get_credentials() is not None
        reader = stack.enter_context(client(has_credentials))
        found = reader.get_object(Bucket=bucket, Key=key)
        body = stack.enter_context(closing(found["Body"]))

    def read(count: int) -> bytes:
        with _s3_problems():
            return bytes(body.read(count))

    def region() -> str | None:
        """A URL is good only for the bucket's own region, which even a refusal names."""
        try:
            answer = reader.head_bucket(Bucket=bucket)
        except ClientError as error:
            answer = error.response
        return answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or None

    def share() -> str:
        with _s3_problems():
            home = region()
            for signed in [False, True] if has_credentials else [False]:
                with client(signed, home) as signer:
                    link: str = signer.generate_presigned_url(
                        "get_object", {"Bucket": bucket, "Key": key}, PRESIGNED_SECONDS
                    )
                _without_secrets(link.partition("?")[0])
                if (status := _status_for_a_stranger(link)) in (200, 206, 416):  # 416: it is empty
                    return link
        raise _Problem(_answered(status))

    return Remote(url, "s3", found.get("ContentLength", 0), read, share)


def _status_for_a_stranger(url: str) -> int:
    with requests.get(
        url,
        auth=lambda request: request,  # keeps .netrc out
        headers={"Range": "bytes=0-0"},
        allow_redirects=False,
        stream=True,
        timeout=SILENCE,
    ) as response:
        return response.status_code


@contextmanager
def _s3_problems() -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        raise _Problem(f"S3 answered {error.response.get('Error', {}).get('Code')}") from None
    except (exceptions.IncompleteReadError, exceptions.ResponseStreamingError):
        raise _Problem("the download was cut off") from None
    except exceptions.ParamValidationError:
        raise _Problem("that is not the name of a bucket") from None
    except (exceptions.ProfileNotFound, exceptions.PartialCredentialsError) as error:
        raise _Problem(str(error)) from None
    except exceptions.BotoCoreError as error:
        raise _Problem(_reason(error)) from None


@contextmanager
def _explained(action: str, url: str) -> Iterator[None]:
    try:
        yield
    except (_Problem, *_FAILURES) as error:
        reason = str(error) if isinstance(error, _Problem) else _reason(error)
        raise BitdewError(f"cannot {action} {redacted(url)}: {_one_line(reason)}") from None


def _reason(error: BaseException) -> str:
    """Never a library's or a server's own words, which quote URLs and logins."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for cause in causes:
        match cause:
            case ssl.SSLCertVerificationError():
                return f"the server's certificate is not valid ({cause.verify_message})"
            case requests.TooManyRedirects():
                return "it redirects without end"
            case http.client.IncompleteRead() | urllib3.exceptions.ProtocolError() | EOFError():
                return "the download was cut off"
            case ftplib.Error():
                code = str(cause)[:3]
                meaning = {"530": " (the login was refused)", "550": " (no such file)"}
                return f"the server answered {code}{meaning.get(code, '')}"
            case TimeoutError():
                return "the server did not answer in time"
            case OSError(strerror=str(text)):
                proxy = isinstance(error, requests.exceptions.ProxyError)
                return f"the proxy failed: {text}" if proxy else text
            case OSError() if found := re.match(r"Tunnel connection failed: (\d+)", str(cause)):
                return _answered(int(found[1]), "the proxy")
    return f"it failed with {type(error).__name__}"


def _answered(status: int, who: str = "the server") -> str:
    if status == 407:
        return "the proxy refused the login (407)"
    return f"{who} answered {status} {http.client.responses.get(status, '')}".rstrip()


def _one_line(text: str) -> str:
    return shorten(printable(text).replace("\n", "\\n"), 300)
