"""This module zips a pod's code for Python to run, so that nobody has to build an image."""

import io
import zipfile
import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# This maps each package to its folder in the bundle. The bundle's root is also on the user's
# command's path. tenacity is included so that an image with the other libraries needs no index.
_SHARED = {"spotwake": "", "tenacity": "libraries/"}
# A ConfigMap holds 1 MiB, and no pod uses the client.
_LEFT_OUT = "spotwake/client/"


def worker_bundle() -> bytes:
    main = "from spotwake_trainer.worker.entry import start\n\nstart()\n"
    return _bundle("spotwake_trainer", main)


def controller_bundle() -> bytes:
    return _bundle("spotwake_controller", "from spotwake_controller.main import main\n\nmain()\n")


@cache
def _bundle(program: str, main: str) -> bytes:
    """Return the zip file. The same code gives the same bytes, so `up` sees no false change."""
    files = {"__main__.py": main}
    for package, place in {**_SHARED, program: ""}.items():
        spec = find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in folder.rglob("*"):
            name = path.relative_to(folder.parent).as_posix()
            if path.suffix in (".py", ".txt") and not name.startswith(_LEFT_OUT):
                files[place + name] = path.read_text("utf-8")
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, text in sorted(files.items()):
            entry, data = zipfile.ZipInfo(name), text.encode()
            entry.create_system = 3
            # zipfile cannot set zlib's strategy, so compressed data is stored and its header fixed.
            archive.writestr(entry, _deflated(data))
            entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, len(data)
            entry.CRC = zlib.crc32(data)
            bundle.seek(entry.header_offset)
            bundle.write(entry.FileHeader())
    return bundle.getvalue()


def _deflated(data: bytes) -> bytes:
    """Compress with Huffman coding only, since builds of zlib differ in how they match repeats."""
    compressor = zlib.compressobj(wbits=-15, memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    return compressor.compress(data) + compressor.flush()
