"""Fetches the playlists, keys and segments of HLS for FFmpeg, and checks every certificate.

FFmpeg hands only seven options on from the first request to the later ones, and `tls_verify` and
`ca_file` are not among them (`ffio_copy_url_options`). On its own it would trust any server.
"""

import re
import ssl
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import chain
from urllib.parse import urljoin

import httpx

from scopewise_schemas.errors import InputError

CHECK_PASSWORD = "Check the user and the password in its address."
NAME_AUTHORITY = "If it has a certificate of its own making, name that in SSL_CERT_FILE."
_SIGNATURE = b"#EXTM3U"
_ADDRESS = re.compile(r'(?<=URI=")[^"]+|^[^#\s][^\r\n]*', re.MULTILINE)
_ENCRYPTED = re.compile(r"^crypto[+:]")

Chunks = Generator[bytes, None, None]


class RefusedError(InputError):
    """Going on without this part would hide that the source is not to be trusted."""


class Download:
    """Offers chunks as the file that PyAV reads."""

    def __init__(self, name: str, chunks: Chunks) -> None:
        self.name, self._chunks, self._rest = name, chunks, b""

    def starts_with(self, signature: bytes) -> bool:
        while len(self._rest) < len(signature) and (chunk := next(self._chunks, None)) is not None:
            self._rest += chunk
        return self._rest.startswith(signature)

    def read(self, size: int) -> bytes:
        data = self._rest or next(filter(None, self._chunks), b"")
        self._rest = data[size:]
        return data[:size]

    def close(self) -> None:
        self._chunks.close()


class HlsFetcher:
    def __init__(self, options: Mapping[str, str], timeout_s: float) -> None:
        """`options` are FFmpeg's for HTTP and TLS."""
        self.failure: InputError | None = None
        """This is why the last part could not be fetched."""
        self._logins: dict[tuple[str, bytes], tuple[str, str]] = {}
        self._auth: dict[tuple[str, bytes], httpx.Auth] = {}
        self._client = httpx.Client(
            verify=_tls_context(options),
            headers=_headers(options),
            proxy=options.get("http_proxy") or None,
            timeout=timeout_s,
            follow_redirects=True,
        )

    def close(self) -> None:
        self._client.close()

    def playlist(self, url: str) -> Download | None:
        """Start on a source. Return None if it is no playlist, but a video in one piece."""
        self.failure = None
        download = Download(url, self._fetch(url, {}))
        if download.starts_with(_SIGNATURE):
            return download
        download.close()
        return None

    def open(self, url: str, _flags: int, options: Mapping[str, str]) -> Download:
        """Serve as PyAV's `io_open`."""
        return Download(url, self._part(url, options))

    def _part(self, url: str, options: Mapping[str, str]) -> Chunks:
        # PyAV keeps one error until FFmpeg returns, and prints any more. So only a refusal is
        # raised, once, and a part that is missing is empty, which FFmpeg skips.
        if isinstance(self.failure, RefusedError):
            return
        try:
            with closing(self._fetch(_ENCRYPTED.sub("", url), options)) as chunks:
                yield from _decrypted(chunks, options) if _ENCRYPTED.match(url) else chunks
        except InputError as error:
            self.failure = error
            if isinstance(error, RefusedError):
                raise

    def _fetch(self, url: str, options: Mapping[str, str]) -> Chunks:
        if not url.lower().startswith(("http://", "https://")):
            raise RefusedError("The source can't be opened: its playlist names what is not HTTP.")
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        headers = {"Range": f"bytes={start}-{end - 1}"} if end else {}
        try:
            with closing(self._get(httpx.URL(url), headers)) as response:
                if not response.is_success:
                    advice = CHECK_PASSWORD if response.status_code in (401, 403) else ""
                    raise _failed(f"its server answers {response.status_code}. {advice}")
                if end and response.status_code != 206:
                    raise _failed("its server doesn't serve ranges of bytes.")
                yield from _resolved(response) if response.history else response.iter_bytes()
        except httpx.TimeoutException:
            raise _failed("it is silent.") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise RefusedError(
                    f"The source can't be opened: a certificate is not trusted. {NAME_AUTHORITY}"
                ) from None
            raise _failed("the connection to its server has failed.") from None

    def _get(self, url: httpx.URL, headers: dict[str, str]) -> httpx.Response:
        """Send a password only to its own server, once that has said how it wants it."""
        if url.userinfo:
            self._logins[url.scheme, url.netloc] = url.username, url.password
        request = self._client.build_request("GET", url.copy_with(userinfo=b""), headers=headers)
        response = self._client.send(
            request, stream=True, auth=self._auth.get((url.scheme, url.netloc))
        )
        server = response.url.scheme, response.url.netloc
        if response.status_code != 401 or server not in self._logins:
            return response
        response.close()
        is_digest = "digest " in response.headers.get("WWW-Authenticate", "").lower()
        self._auth[server] = (httpx.DigestAuth if is_digest else httpx.BasicAuth)(
            *self._logins[server]
        )
        return self._client.send(response.request, stream=True, auth=self._auth[server])


def _failed(cause: str) -> InputError:
    return InputError(f"The source can't be opened: {cause}".strip())


def _resolved(response: httpx.Response) -> Iterator[bytes]:
    """Make a playlist's addresses absolute, since FFmpeg doesn't learn where a redirect has led."""
    chunks = response.iter_bytes()
    if not (first := next(chunks, b"")).startswith(_SIGNATURE):
        return chain([first], chunks)
    playlist = b"".join([first, *chunks]).decode()
    return iter([_ADDRESS.sub(lambda one: urljoin(str(response.url), one[0]), playlist).encode()])


def _decrypted(chunks: Iterator[bytes], options: Mapping[str, str]) -> Iterator[bytes]:
    """Undo the AES-128 of RFC 8216, section 5.2."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    key, iv = (bytes.fromhex(options[name]) for name in ("key", "iv"))
    cipher, padding = Cipher(algorithms.AES(key), modes.CBC(iv)).decryptor(), PKCS7(128).unpadder()
    for chunk in chunks:
        yield padding.update(cipher.update(chunk))
    try:
        yield padding.update(cipher.finalize()) + padding.finalize()
    except ValueError:
        raise _failed("its key is missing, or doesn't fit.") from None


def _tls_context(options: Mapping[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.get("cafile") or options["ca_file"])
        if "cert_file" in options:
            context.load_cert_chain(options["cert_file"], options.get("key_file"))
    except OSError:
        raise InputError("A file of certificates can't be read. Check SSL_CERT_FILE.") from None
    # From Python 3.13 this flag refuses many certificates of a camera's own making.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if options["tls_verify"] in ("0", "false"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _headers(options: Mapping[str, str]) -> dict[str, str]:
    cookies = "; ".join(line.partition(";")[0] for line in options.get("cookies", "").splitlines())
    headers = {
        "User-Agent": options.get("user_agent"),
        "Referer": options.get("referer"),
        "Cookie": cookies,
    }
    for line in options.get("headers", "").splitlines():
        name, _, value = line.partition(":")
        headers[name.strip().title()] = value.strip()
    return {name: value for name, value in headers.items() if value}
