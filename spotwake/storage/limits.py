"""This module decides how much of a machine's network and memory its transfers may use."""

from collections.abc import Callable
from dataclasses import dataclass

CHUNK_BYTES = 2 * 1024**2
"""A download arrives in chunks of this size. Smaller ones cost more in switches between threads."""

_CONNECTIONS_PER_CORE = 8
# An AKS node has 1,024 outgoing ports by default, which its pods share.
_FEWEST_CONNECTIONS, _MOST_CONNECTIONS = 96, 384
_FEWEST_BUFFERS = 4
# The rest is left for the command to grow into, and for transfers that begin meanwhile.
_SHARE_OF_SPARE_MEMORY = 0.25


@dataclass(frozen=True, kw_only=True)
class Limits:
    """These limits hold for one process. The defaults suit a user's machine, with a slow link."""

    connections: int = 8
    cores: int = 4
    slowest_bytes_per_second: float = 20e3
    """A request that is slower than this is given up and tried again."""
    spare_memory: Callable[[], int] = lambda: 512 * 1024**2
    """This function returns how many more bytes of memory the process can have just now."""

    def uploads_at_once(self, piece_bytes: int) -> int:
        """Return how many pieces to upload at a time, given that each is held in memory."""
        return self._as_many_as_fit(piece_bytes)

    def downloads_at_once(self) -> int:
        """Return how many pieces to download at a time. Each holds up to three chunks."""
        return self._as_many_as_fit(3 * CHUNK_BYTES)

    def _as_many_as_fit(self, size: int) -> int:
        fit = int(self.spare_memory() * _SHARE_OF_SPARE_MEMORY) // size
        return min(max(fit, _FEWEST_BUFFERS), self.connections)


def pod_limits(cores: int, spare_memory: Callable[[], int]) -> Limits:
    """Return the limits with which a pod that has this many cores fills its share of a network."""
    connections = min(max(cores * _CONNECTIONS_PER_CORE, _FEWEST_CONNECTIONS), _MOST_CONNECTIONS)
    return Limits(
        connections=connections,
        cores=max(cores, 1),
        slowest_bytes_per_second=1e6,
        spare_memory=spare_memory,
    )
