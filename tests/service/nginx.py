"""Puts Debian's nginx in front of a test's server."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from benchmarks.drill.cluster import eventually, free_port

_GUIDE = Path(__file__).parents[2] / "docs" / "deployment.md"
DOCUMENTED = re.search(r"```nginx\n(.*?)```", _GUIDE.read_text("utf-8"), re.DOTALL)[1]
DEFAULTS = "location / { proxy_pass http://127.0.0.1:8000; }"
HOST_WITHOUT_PORT = DOCUMENTED.replace("$http_host", "$host")


@contextmanager
def nginx(folder, location, server):
    """Yield the proxy's address. `location` names the server as http://127.0.0.1:8000."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "Install nginx, which the proxy's tests need."
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; error_log nginx.log; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port}; {location.replace("http://127.0.0.1:8000", server.url)}
            }}
        }}
    """)

    def is_listening():
        assert process.poll() is None, "nginx has stopped."
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf"]) as process:
        try:
            eventually(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
