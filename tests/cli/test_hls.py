"""Every part of HLS is fetched with its certificate checked."""

import base64
import re
import ssl
import threading
from contextlib import chdir, closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from types import SimpleNamespace

import av
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scopewise.client.feed import Feed
from scopewise.client.source import Source
from scopewise_schemas.errors import InputError

SECONDS = 12
KINDS = {
    "plain": {},
    "ranges": {"hls_flags": "single_file"},
    "fmp4": {"hls_segment_type": "fmp4"},
    "encrypted": {"hls_key_info_file": "key.info"},
}


def write_certificate(path, address):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    return certificate.public_bytes(pem)


@contextmanager
def website(folder, certificate=None):
    """Serve a folder. `/moved/URL` redirects, and `/locked/` wants a password."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append((self.path, self.headers["Authorization"]))
            login = f"Basic {base64.b64encode(b'user:p@ss').decode()}"
            path = folder / self.path.removeprefix("/locked").lstrip("/")
            if self.path.startswith("/moved/"):
                self.answer(302, Location=self.path.removeprefix("/moved/"))
            elif self.path.startswith("/locked/") and self.headers["Authorization"] != login:
                self.answer(401, **{"WWW-Authenticate": 'Basic realm="camera"'})
            elif not path.is_file():
                self.answer(404)
            elif part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
                self.answer(206, path.read_bytes()[int(part[1]) : int(part[2]) + 1])
            else:
                self.answer(200, path.read_bytes())

        def answer(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        scheme = "https" if certificate else "http"
        site = SimpleNamespace(url=f"{scheme}://127.0.0.1:{server.server_port}", requests=[])
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield site
        server.shutdown()


def write_video(path, kind, options):
    with av.open(path, "w", kind, options) as out:
        stream = out.add_stream("libx264", 2, {"g": "2", "preset": "ultrafast"})
        stream.width = stream.height = 64
        picture = av.VideoFrame(64, 64, "yuv420p")
        for picture.pts in range(2 * SECONDS):
            out.mux(stream.encode(picture))
        out.mux(stream.encode())


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hls")
    (folder / "key.bin").write_bytes(bytes(range(16)))
    (folder / "key.info").write_text(f"key.bin\n{folder}/key.bin\n")
    known = write_certificate(folder / "trusted.pem", "127.0.0.1")
    known += write_certificate(folder / "misnamed.pem", "127.0.0.2")
    write_certificate(folder / "unknown.pem", "127.0.0.1")
    (folder / "authorities.pem").write_bytes(known)
    with (
        pytest.MonkeyPatch.context() as patch,
        website(folder) as plain,
        website(folder, folder / "trusted.pem") as trusted,
        website(folder, folder / "misnamed.pem") as misnamed,
        website(folder, folder / "unknown.pem") as unknown,
    ):
        with chdir(folder):
            for kind, options in KINDS.items():
                timing = {"hls_playlist_type": "vod", "hls_time": "1"}
                write_video(f"{kind}.m3u8", "hls", timing | options)
            write_video("whole.ts", "mpegts", {})
        patch.setenv("SSL_CERT_FILE", str(folder / "authorities.pem"))
        patch.setenv("no_proxy", "127.0.0.1")
        yield SimpleNamespace(
            folder=folder, plain=plain, trusted=trusted, misnamed=misnamed, unknown=unknown
        )


def seconds_read(url, **options):
    with closing(Feed(Source(url, options=options), reconnect_s=0)) as feed:
        return len(list(feed.frames(fps=1)))


def with_part_on(site, part, sites):
    """Write a playlist of which one part lies on another server, and return its name."""
    kind = {"key.bin": "encrypted", "encrypted0.ts": "encrypted", "init.mp4": "fmp4"}
    text = (sites.folder / f"{kind.get(part, 'plain')}.m3u8").read_text()
    if part.endswith(".m3u8"):
        text = f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1000\n{part}\n"
    (sites.folder / "mixed.m3u8").write_text(text.replace(part, f"{site.url}/{part}"))
    return "mixed.m3u8"


@pytest.mark.parametrize("name", [*(f"{kind}.m3u8" for kind in KINDS), "whole.ts"])
def test_each_kind_of_source_is_read_over_tls(sites, name):
    assert seconds_read(f"{sites.trusted.url}/{name}") == SECONDS


@pytest.mark.parametrize("stranger", ["unknown", "misnamed"])
@pytest.mark.parametrize(
    "part", ["plain0.ts", "plain9.ts", "encrypted0.ts", "key.bin", "init.mp4", "plain.m3u8"]
)
def test_a_part_with_a_bad_certificate_is_refused(sites, stranger, part, capfd):
    stranger = getattr(sites, stranger)
    stranger.requests.clear()
    for first in (sites.trusted, sites.plain):
        with pytest.raises(InputError, match="certificate is not trusted"):
            seconds_read(f"{first.url}/{with_part_on(stranger, part, sites)}")

    assert (stranger.requests, capfd.readouterr().err) == ([], "")
    assert seconds_read(f"{sites.plain.url}/{with_part_on(sites.trusted, part, sites)}") == SECONDS


def test_a_redirect_is_followed_and_checked(sites):
    moved = f"{sites.plain.url}/moved/"

    assert seconds_read(f"{moved}{sites.trusted.url}/encrypted.m3u8") == SECONDS
    with pytest.raises(InputError, match="certificate"):
        seconds_read(f"{moved}{sites.unknown.url}/plain.m3u8")


def test_a_password_goes_only_to_its_own_server(sites):
    url = f"{sites.trusted.url}/locked/{with_part_on(sites.plain, 'plain3.ts', sites)}"

    assert seconds_read(url.replace("//", "//user:p%40ss@")) == SECONDS
    assert sites.plain.requests[-1] == ("/plain3.ts", None)
    with pytest.raises(InputError, match=r"401\. Check the user"):
        seconds_read(url.replace("//", "//user:wrong@"))


def test_a_missing_segment_is_skipped(sites):
    nowhere = SimpleNamespace(url="nowhere")

    assert seconds_read(f"{sites.plain.url}/{with_part_on(nowhere, 'plain5.ts', sites)}") == 11


def test_the_check_can_be_turned_off(sites):
    assert seconds_read(f"{sites.unknown.url}/plain.m3u8", tls_verify="0") == SECONDS
