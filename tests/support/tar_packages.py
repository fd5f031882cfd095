"""Writing installed packages in the format that release 0.1 stored them in."""

import hashlib
import io
import json
import tarfile
import zlib

from spotwake_trainer.worker.environment.package_files import names_in


def store_as_a_tar_file(blobs, folder, source):
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as archive:
        for name in sorted(names_in(source)):
            archive.add(source / name, name)
    tar.seek(0)
    names = []
    while data := tar.read(8_000_000):
        piece = zlib.compress(data, 1)
        names.append(f"{folder}pieces/token/{hashlib.sha256(piece).hexdigest()}")
        blobs.write(names[-1], piece)
    blobs.write(f"{folder}index.json", json.dumps({"format": 1, "pieces": names}).encode())
