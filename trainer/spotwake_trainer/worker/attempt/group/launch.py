"""These functions tell a node's launcher where the other nodes are."""

import random
import socket

from spotwake.model.run import Attempt

# Below the range from which Linux gives ports to outgoing connections.
_PORTS = range(20_000, 30_000)


def free_port(address: str) -> int:
    """Pick a port. Each attempt has a new one, so that no rank of an earlier attempt can join."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    *first, last = random.sample(_PORTS, 20)
    for port in first:
        with socket.socket(family) as probe:
            try:
                probe.bind((address, port))
            except OSError:
                continue
            return port
    return last


def variables(attempt: Attempt, node: int, port: int, gpus: int) -> dict[str, str]:
    """Return the PET_ variables that torchrun reads as flags, and three that Lightning reads."""
    address = attempt.members[0].address
    return {
        "PET_NNODES": str(len(attempt.members)),
        "PET_NODE_RANK": str(node),
        "PET_NPROC_PER_NODE": str(gpus),
        "PET_MASTER_ADDR": address,
        "PET_MASTER_PORT": str(port),
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port),
        "NODE_RANK": str(node),
    }
