"""Finds the Python examples in Markdown files, and points them at a test's own server."""

import ast
import re
import textwrap
from pathlib import Path

DEFAULT_ADDRESS = "127.0.0.1:8000"
CAMERA = "/dev/video0"
CAMERA_FILE = "camera.mp4"
_BLOCK = re.compile(r"^( *)```python[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def examples_in(page):
    return [textwrap.dedent(code) for _, code in _BLOCK.findall(page.read_text())]


def pages_with_examples(checkout):
    pages = [Path(checkout, "README.md"), *sorted(Path(checkout, "docs").rglob("*.md"))]
    return [page for page in pages if examples_in(page)]


def localise(code, url):
    """Replace the server's address, whether stated or left to the default, and the camera."""
    address = url.partition("://")[2]
    tree = ast.parse(code.replace(DEFAULT_ADDRESS, address))
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func).rpartition(".")[2]
            given = [ast.unparse(argument) for argument in node.args]
            if name == "Client" and not given and all(k.arg != "server" for k in node.keywords):
                node.args = [ast.Constant(url)]
            elif name == "Source" and given == [repr(CAMERA)]:
                # Without a format, a source is opened as a camera, whatever its path.
                node.args = [ast.Constant(CAMERA_FILE), ast.Constant("mp4")]
    code = ast.unparse(tree)
    others = set(re.findall(r"\w+://([^/\s'\"]*)", code)) - {address}
    if others or "/dev/" in code:
        raise ValueError(f"An example may use only {DEFAULT_ADDRESS} and Source({CAMERA!r}).")
    return code
