"""Removes what a server never uses from an image's environment. docs/containers.md lists it.

It imports all of the serving code, so a part that is needed after all fails the build.
"""

import ast
import importlib
import json
import pkgutil
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

SITE = Path(sysconfig.get_path("purelib"))

UNUSED = [
    "pip*",
    "setuptools*",
    "pkg_resources",
    "_distutils_hack",
    "distutils-precedence.pth",
    "**/tests",
    "**/*.pyi",
    "av/**/*.pxd",
    "numpy/_core/include",
    "onnx/backend",
    "onnx/reference",
    # Python's module holds its own copy of this library for C programs.
    "onnxruntime/capi/libonnxruntime.so*",
    "onnxruntime/transformers",
    "pydicom/data/*_files",
]
CODECS = ["_jpeg8", "_shared", "_shared_cython", "_webp"]
KEPT = {
    "botocore/data/*/": ["s3", "signin", "sso", "sso-oidc", "sts"],
    "imagecodecs/*.so": CODECS,
}
"""Of what each pattern finds, only these names stay."""
SERVING = ["scopewise", "scopewise_inference", "scopewise_media", "scopewise_service"]


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def binaries() -> list[Path]:
    """List the native code, apart from NVIDIA's, which stays as it came."""
    found = (path for path in SITE.rglob("*.so*") if re.search(r"\.so[.\d]*$", path.name))
    return [path for path in found if path.relative_to(SITE).parts[0] != "nvidia"]


def elf(option: str, path: Path) -> str:
    return subprocess.check_output(["readelf", "--wide", option, path], text=True)


def unlinked_libraries() -> Iterable[Path]:
    """Return the libraries that wheels bring, and that no remaining module is linked to."""
    bundled = [path for path in binaries() if path.parent.suffix == ".libs"]
    pending, linked = [path for path in binaries() if path not in bundled], set[str]()
    while pending:
        names = set(re.findall(r"\(NEEDED\).*\[(.+)\]", elf("--dynamic", pending.pop()))) - linked
        linked |= names
        pending += [path for path in bundled if path.name in names]
    return [path for path in bundled if path.name not in linked]


def segments(path: Path) -> list[tuple[int, str]]:
    """Return each loaded segment's offset within its page, and its address and sizes."""
    loaded = re.findall(r"LOAD +(\S+) (.*)", elf("--segments", path))
    return [(int(offset, 16) % 4096, rest) for offset, rest in loaded]


def strip(path: Path) -> None:
    """Drop the symbol table, unless that moves code, as in some files that patchelf has edited."""
    stripped = path.with_name("stripped")
    done = subprocess.run(["strip", "-o", stripped, path], capture_output=True, check=False)
    if not (done.returncode or done.stderr) and segments(stripped) == segments(path):
        stripped.replace(path)
    stripped.unlink(missing_ok=True)


def import_serving_code() -> None:
    """Import it all, and what its functions import. That also compiles just those modules."""
    for package in map(importlib.import_module, SERVING):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(found.name)
            for node in ast.walk(ast.parse(Path(module.__file__ or "").read_bytes())):
                if isinstance(node, ast.ImportFrom) and is_library(node.module or ""):
                    __import__(node.module or "", fromlist=[one.name for one in node.names])
                elif isinstance(node, ast.Import):
                    for name in filter(is_library, (one.name for one in node.names)):
                        importlib.import_module(name)
    for name in CODECS:
        importlib.import_module(f"imagecodecs.{name}")


def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return bool(package) and not package.startswith("scopewise") and bool(find_spec(package))


def main() -> None:
    for pattern in UNUSED:
        remove(SITE.glob(pattern))
    for pattern, names in KEPT.items():
        remove(path for path in SITE.glob(pattern) if path.name.split(".")[0] not in names)
    for path in binaries():
        if ".symtab" in elf("--sections", path):
            strip(path)
    for table in SITE.glob("highdicom/_standard/*.json"):
        table.write_text(json.dumps(json.loads(table.read_bytes()), separators=(",", ":")))
    import_serving_code()
    parts = (path.parent for path in SITE.glob("scipy/*/__init__.py"))
    remove(part for part in parts if f"scipy.{part.name}" not in sys.modules)
    remove(unlinked_libraries())


if __name__ == "__main__":
    main()
