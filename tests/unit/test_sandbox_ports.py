"""The ports of sandboxes that start at the same time."""

import random
import socket

from spotwake_sandbox.host import processes


def test_sandboxes_that_draw_the_same_ports_end_up_with_different_ones(monkeypatch):
    drawn = random.sample(range(15000, 32000), 1000)
    monkeypatch.setattr(random, "sample", lambda *_: drawn)
    with processes.reserved_ports(5) as first, processes.reserved_ports(5) as second:
        assert len({*first, *second}) == 10
        for port in first + second:
            with socket.create_server(("127.0.0.1", port)):
                assert processes.is_listening(port)
