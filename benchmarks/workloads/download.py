"""This script downloads blobs in ranges over many connections, as azcopy does.

Its arguments are pairs of a URL and a file.
"""

import http.client
import os
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

_CONNECTIONS, _RANGE = 64, 8 * 2**20


def main(urls: list[str], files: list[str]) -> None:
    tls = ssl.create_default_context(cafile=os.environ["REQUESTS_CA_BUNDLE"])

    def connect() -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(urlsplit(urls[0]).netloc, context=tls, timeout=60)

    ranges, asking = list[tuple[str, int, int]](), connect()
    for path, file in zip((urlsplit(url).path for url in urls), map(Path, files), strict=True):
        asking.request("HEAD", path)
        with asking.getresponse() as reply:
            size = int(reply.headers["Content-Length"])
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT, 0o666)
        ranges += [(path, descriptor, at) for at in range(0, size, _RANGE)]
    left = iter(ranges)

    def one_connection(_: int) -> None:
        connection, buffer = connect(), memoryview(bytearray(2**20))
        for path, descriptor, first in left:
            connection.request(
                "GET", path, headers={"Range": f"bytes={first}-{first + _RANGE - 1}"}
            )
            reply, at = connection.getresponse(), first
            assert reply.status == 206
            while count := reply.readinto(buffer):
                at += os.pwrite(descriptor, buffer[:count], at)

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        list(pool.map(one_connection, range(_CONNECTIONS)))


if __name__ == "__main__":
    main(sys.argv[1::2], sys.argv[2::2])
