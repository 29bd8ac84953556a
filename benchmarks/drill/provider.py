"""Runs oidc-provider-mock on loopback, and signs people in at it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.drill.cluster import Process, free_port

CLIENT_ID, CLIENT_SECRET = "scopewise", "client-secret"
_UNVISITED = "http://127.0.0.1/callback"


class Provider:
    """It makes a new signing key, and forgets everyone, each time that its process starts."""

    def __init__(self, folder: Path) -> None:
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        command = [sys.executable, "-m", "oidc_provider_mock", "--port", str(port)]
        log = folder / f"provider-{port}.log"
        self.process = Process(command, dict(os.environ), log, "Uvicorn running", self.url)

    @property
    def settings(self) -> dict[str, str]:
        """Return the settings of a server that trusts it, for `Cluster.set` or `Settings`."""
        return {
            "oidc_issuer": self.url,
            "oidc_client_id": CLIENT_ID,
            "oidc_client_secret": CLIENT_SECRET,
            "oidc_workspace_claim": "workspace",
        }

    def add_person(self, subject: str, **claims: object) -> None:
        """Give claims such as `name`, `roles=["clinician"]` and `workspace="local"`."""
        httpx.put(f"{self.url}/users/{subject}", json=claims, trust_env=False).raise_for_status()

    def authorize(self, url: str | httpx.URL, subject: str) -> httpx.URL:
        """Fill in the form at `url`, and return where the browser would be sent."""
        answer = httpx.post(url, data={"sub": subject}, trust_env=False)
        return httpx.URL(answer.headers["location"])

    def token(self, subject: str, *, client_id: str = CLIENT_ID, **claims: object) -> str:
        """Add a person, and return their ID token, which the API takes in place of a key."""
        self.add_person(subject, **claims)
        query = {"client_id": client_id, "redirect_uri": _UNVISITED, "response_type": "code"}
        form = httpx.URL(f"{self.url}/oauth2/authorize", params=query | {"scope": "openid profile"})
        code = self.authorize(form, subject).params["code"]
        answer = httpx.post(
            f"{self.url}/oauth2/token",
            data={"grant_type": "authorization_code", "code": code, "redirect_uri": _UNVISITED},
            auth=(client_id, CLIENT_SECRET),
            trust_env=False,
        )
        return str(answer.raise_for_status().json()["id_token"])


@contextmanager
def running_provider(folder: Path) -> Iterator[Provider]:
    provider = Provider(folder)
    try:
        provider.process.ready()
        yield provider
    finally:
        provider.process.kill()
