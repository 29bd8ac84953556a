"""Runs Debian's Orthanc on loopback, with the configuration and the script in docker/orthanc."""

import io
import shutil
import subprocess
from pathlib import Path
from typing import Any

import httpx
from pydicom import Dataset, dcmread, uid

from benchmarks.drill.cluster import Cluster, Process, free_port

ORTHANC = shutil.which("Orthanc") or "/usr/sbin/Orthanc"
_HERE = Path(__file__).resolve().parent
_CONFIGURATION = _HERE.parents[1] / "docker" / "orthanc" / "orthanc.json"
_PASSWORD = "drill-password"


class Orthanc:
    """It ends with its cluster. `process` can be killed and restarted, and keeps what it has."""

    def __init__(self, cluster: Cluster, scopewise_url: str, key: str = "none") -> None:
        (folder := cluster.folder / "orthanc").mkdir()
        self._dicom_port, self._http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self._http_port}"
        # Orthanc 1.10 has no setting for the address that it listens on.
        library = folder / "loopback.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, _HERE / "loopback.c"], check=True)
        env = {
            "LD_PRELOAD": str(library),
            "TMPDIR": str(folder),
            "ORTHANC_DATA": str(folder / "data"),
            "ORTHANC_DICOM_PORT": str(self._dicom_port),
            "ORTHANC_HTTP_PORT": str(self._http_port),
            "ORTHANC_PASSWORD": _PASSWORD,
            "ORTHANC_STABLE_AGE": "1",
            "SCOPEWISE_URL": scopewise_url,
            "SCOPEWISE_API_KEY": key,
        }
        command, log = [ORTHANC, str(_CONFIGURATION)], folder / "orthanc.log"
        self.process = Process(command, env, log, "Orthanc has started", self.url)
        cluster.processes.append(self.process)
        self.process.ready()

    @property
    def ports(self) -> tuple[int, int]:
        return self._dicom_port, self._http_port

    def destination(self, **fields: object) -> dict[str, object]:
        """Describe it for `SCOPEWISE_DESTINATIONS`."""
        url = f"http://scopewise:{_PASSWORD}@127.0.0.1:{self._http_port}/dicom-web"
        return {"kind": "archive", "url": url, **fields}

    def c_store(self, path: Path) -> None:
        """Send a file as a device does. storescu can't convert a video, so it proposes H.264."""
        syntax = dcmread(path, stop_before_pixels=True).file_meta.TransferSyntaxUID
        proposal = "--propose-mpeg4" if syntax == uid.MPEG4HP41 else "--propose-uncompr"
        address = ["-aec", "ORTHANC", "127.0.0.1", str(self._dicom_port)]
        subprocess.run(["storescu", "-R", proposal, *address, path], check=True)

    def instances(self, **query: str) -> list[Dataset]:
        """Fetch the instances with these attributes, such as `StudyInstanceUID`."""
        found = self.request("POST", "/tools/find", json={"Level": "Instance", "Query": query})
        files = (self.request("GET", f"/instances/{one}/file").content for one in found.json())
        return [dcmread(io.BytesIO(file)) for file in files]

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        options |= {"auth": ("scopewise", _PASSWORD), "trust_env": False, "timeout": 60}
        return httpx.request(method, self.url + path, **options).raise_for_status()
