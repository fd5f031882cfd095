"""The worker's code as a zip file that Python can run, so that nobody has to build an image."""

import io
import zipfile
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("spotwake", "spotwake_trainer")
_MAIN = "from spotwake_trainer.worker.main import main\n\nmain()\n"


def worker_bundle() -> bytes:
    """The same bytes for the same code on any machine, so that an idle `up` changes nothing."""
    files = {"__main__.py": _MAIN}
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in folder.rglob("*"):
            if path.suffix in (".py", ".txt"):
                files[path.relative_to(folder.parent).as_posix()] = path.read_text("utf-8")
    bundle = io.BytesIO()
    # Stored, since compressed bytes differ between builds of zlib.
    with zipfile.ZipFile(bundle, "w", zipfile.ZIP_STORED) as archive:
        for name, text in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3
            archive.writestr(entry, text)
    return bundle.getvalue()
