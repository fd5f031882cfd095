"""This module tells which ranks share a node. Each node has its own disk and its own worker."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torch.distributed import distributed_c10d

from spotwake import pod_environment
from spotwake_trainer import protocol
from spotwake_trainer.resumable.progress import warn
from spotwake_trainer.resumable.ranks import Ranks

_POLL_SECONDS = 0.1


class Node:
    """A Node describes the node that this rank is on. Every rank must make one.

    Off the platform, all ranks count as being on one node.
    """

    def __init__(self, ranks: Ranks) -> None:
        own, count = place_among_nodes()
        of_each_rank = ranks.gather(own) if count > 1 else [own] * ranks.count
        self.ranks = [rank for rank, node in enumerate(of_each_rank) if node == own]
        self.is_first_rank = ranks.own == self.ranks[0]
        """This is true on the node's first rank, which does what is done once on each node."""
        self.is_one_of_several = count > 1 and len(set(of_each_rank)) == count
        """This is true if the run has several nodes, and the ranks span all of them."""
        self.number = own if self.is_one_of_several else None
        """This is the node's number for its marker file, or None if saves need no markers."""
        if self.is_one_of_several and of_each_rank[0] != 0:
            raise RuntimeError(
                f"Rank 0 is on node {of_each_rank[0]}, and saving needs it on node 0. Start the "
                "script with `torchrun train.py` and no --rdzv flags, since c10d numbers the nodes "
                "in an order of its own. Give any other launcher $NODE_RANK as the node's rank"
            )
        if count > 1 and not self.is_one_of_several and ranks.own == 0:
            warn(
                f"The run has {count} nodes, but they do not train together, so each has a model "
                "of its own. Start the script with `torchrun train.py` and no --standalone, and "
                "call init_process_group before making a Resumable. Give Lightning "
                f"num_nodes={count}. Or take `nodes` out of the request"
            )


def place_among_nodes() -> tuple[int, int]:
    """Return this node's rank, and the number of nodes in the run."""
    setting = os.environ.get
    return int(setting(pod_environment.NODE_RANK, 0)), int(setting(pod_environment.NODES, 1))


def watch_for_a_stop(on_stop: Callable[[], None], until: threading.Event) -> None:
    """Call `on_stop` from a thread when the worker's request to stop appears.

    SIGTERM is not enough, since a rank that is blocked in a collective runs no signal handler.
    """

    def watch(request: Path) -> None:
        while not until.wait(_POLL_SECONDS):
            if request.exists():
                on_stop()
                return

    if progress := os.environ.get(pod_environment.PROGRESS_FILE):
        request = protocol.stop_request_beside(Path(progress))
        threading.Thread(target=watch, args=(request,), daemon=True).start()


def record_as_written(taken: float, ranks: Ranks) -> None:
    """Record that this rank has written the copy that was taken at the given time.

    The record goes to the ranks' key-value store, since their main threads may be stuck in a
    collective.
    """
    with suppress(RuntimeError):  # the store has gone with the first node
        distributed_c10d._get_default_store().set(_written(taken, ranks.own), "")


def all_have_written(taken: float, ranks: Ranks) -> bool:
    keys = [_written(taken, rank) for rank in range(ranks.count)]
    try:
        return bool(distributed_c10d._get_default_store().check(keys))
    except RuntimeError:  # without the first node, there is nothing to wait for
        return True


def _written(taken: float, rank: int) -> str:
    return f"spotwake/written/{taken}/{rank}"
