"""Speaks STOW-RS, FHIR and Standard Webhooks to a destination. Every function blocks.

No error quotes a URL, a header or an answer, since those can hold a secret or name a patient.
"""

import io
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import requests
from dicomweb_client.web import DICOMwebClient
from pydicom import Dataset, dcmread
from standardwebhooks.webhooks import Webhook

from scopewise_service.outbox.errors import DestinationError
from scopewise_service.settings.hospital import Destination

# Their messages quote URLs, headers and UIDs.
for _library in ("dicomweb_client", "urllib3"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

_FHIR_JSON, _DICOM_JSON = "application/fhir+json", "application/dicom+json"
_NEVER_CHUNKED = 2**40
"""The body is in memory anyway, and not every archive takes a chunked one."""
_DUPLICATE_INSTANCE = 0x0111
"""Some archives give this failure for an instance that they have already (PS3.7, C.5.8)."""


class _Session(requests.Session):
    """Talks to the one address that the operator has given: by no proxy, and with no redirect."""

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self.trust_env = False
        self.verify = str(destination.ca_file) if destination.ca_file else True
        if destination.authorization:
            self.headers["Authorization"] = destination.authorization.get_secret_value()

    def get_redirect_target(self, resp: requests.Response) -> None:
        return None

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        request.headers.pop("Host", None)  # dicomweb-client's has no port.
        response = super().send(request, **kwargs)
        if not 200 <= response.status_code < 300:
            raise requests.HTTPError(response=response)
        return response


@contextmanager
def _connected(destination: Destination) -> Iterator[requests.Session]:
    try:
        with _Session(destination) as session:
            yield session
    except requests.HTTPError as error:
        status = getattr(error.response, "status_code", 0)
        advice = " Redirects are not followed." if 300 <= status < 400 else ""
        raise DestinationError(f"The destination answered {status}.{advice}") from None
    except requests.exceptions.SSLError:
        raise DestinationError("TLS failed. Check the destination's certificate.") from None
    except requests.Timeout:
        raise DestinationError("The destination did not answer in time.") from None
    except requests.ConnectionError:
        raise DestinationError("The destination can't be reached.") from None
    except (OSError, ValueError, SyntaxError, LookupError, TypeError, AttributeError):
        raise DestinationError("The destination did not answer as its kind should.") from None


def store_instances(destination: Destination, files: Sequence[bytes], timeout_s: float) -> None:
    """Store DICOM files. They count as stored only if the answer names each."""
    datasets = [dcmread(io.BytesIO(file)) for file in files]
    with _connected(destination) as session:
        url = destination.url.get_secret_value().rstrip("/").removesuffix("/studies")
        session.headers["Accept"] = _DICOM_JSON
        client = DICOMwebClient(url, session, chunk_size=_NEVER_CHUNKED, timeout=timeout_s)
        client.set_http_retry_params(retry=False)
        answers: list[requests.Response] = []
        session.hooks["response"].append(lambda response, **_: answers.append(response))
        try:
            answer = client.store_instances(datasets) or _read_answer(answers[-1])
        except requests.HTTPError:
            if answers[-1].status_code != 409 or not (answer := _read_answer(answers[-1])):
                raise
        if answers[-1].status_code in (200, 204) and not answers[-1].content:
            return
        missing = {dataset.SOPInstanceUID for dataset in datasets} - _stored_in(answer)
    if missing:
        stored = len(datasets) - len(missing)
        raise DestinationError(f"The archive confirmed {stored} of {len(datasets)} instances.")


def _read_answer(response: requests.Response) -> Dataset:
    """Read an answer that the client doesn't: a 409, or one whose media type has a charset."""
    with suppress(ValueError):
        return Dataset.from_json(response.json())
    return Dataset()


def _stored_in(answer: Dataset) -> set[str]:
    failed = answer.get("FailedSOPSequence") or []
    duplicates = [item for item in failed if item.get("FailureReason") == _DUPLICATE_INSTANCE]
    stored = [*(answer.get("ReferencedSOPSequence") or []), *duplicates]
    return {item.get("ReferencedSOPInstanceUID") for item in stored}


def post_transaction(destination: Destination, bundle: bytes, timeout_s: float) -> None:
    """Post a FHIR transaction, which a server takes whole or refuses."""
    headers = {"Content-Type": _FHIR_JSON, "Accept": _FHIR_JSON, "Prefer": "return=minimal"}
    with _connected(destination) as session:
        url = destination.url.get_secret_value()
        response = session.post(url, bundle, headers=headers, timeout=timeout_s)
        # A proxy's sign-in page also comes with 200, and is no JSON.
        entries = json.loads(response.content or "{}").get("entry", [])
        statuses = [str(entry.get("response", {}).get("status", "2")) for entry in entries]
    if refused := sum(not status.startswith("2") for status in statuses):
        raise DestinationError(f"The FHIR server refused {refused} of the report's resources.")


def post_webhook(destination: Destination, message_id: str, body: bytes, timeout_s: float) -> None:
    assert destination.secret
    now, signer = datetime.now(UTC), Webhook(destination.secret.get_secret_value())
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(message_id, now, body.decode()),
    }
    with _connected(destination) as session:
        url = destination.url.get_secret_value()
        session.post(url, body, headers=headers, timeout=timeout_s, stream=True).close()
