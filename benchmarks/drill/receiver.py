"""Runs a small HTTP server on loopback, which stands for a webhook's or a FHIR server."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

SECRET = "whsec_ZHJpbGwtZHJpbGwtZHJpbGwtZHJpbGwh"


class Post(NamedTuple):
    path: str
    headers: dict[str, str]
    """Their names are in lower case."""
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Answer(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


class Receiver:
    """Keeps every POST. `answers` has a function for each path that isn't to answer 200."""

    def __init__(self) -> None:
        self.posts: list[Post] = []
        self.answers: dict[str, Callable[[Post], Answer]] = {}
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                post = Post(self.path, headers, self.rfile.read(int(headers["content-length"])))
                receiver.posts.append(post)
                answer = receiver.answers.get(self.path, lambda _: Answer())(post)
                self.send_response(answer.status)
                for header in (*answer.headers, ("Content-Length", str(len(answer.body)))):
                    self.send_header(*header)
                with suppress(ConnectionError):  # The sender may have been killed.
                    self.end_headers()
                    self.wfile.write(answer.body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def destination(self, kind: str, name: str = "", **fields: object) -> dict[str, object]:
        """Describe it for `SCOPEWISE_DESTINATIONS`. The path is the destination's name."""
        name, secret = name or kind, {"secret": SECRET} if kind == "webhook" else {}
        return {"kind": kind, "name": name, "url": f"{self.url}/{name}", **secret, **fields}

    def received(self, name: str, holding: str = "") -> list[Post]:
        """List the posts to a destination whose body holds a text, such as an exam's id."""
        own = (post for post in self.posts.copy() if post.path.split("/")[1] == name)
        return [post for post in own if holding.encode() in post.body]
