"""This module finds the root error in a node's log, ignoring errors about lost peers."""

import re
from collections import defaultdict
from dataclasses import dataclass

_SHOWN_CHARACTERS = 2000
# Once a rank has joined its process group, PyTorch puts this ahead of each line of a traceback.
_OF_A_RANK = re.compile(r"^\[rank(\d+)\]: (.*)$", re.MULTILINE)
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+.*", re.MULTILINE)
_LOST_A_PEER = re.compile(
    # With an errno it is Python's own error, as from a data set that streams, and not PyTorch's.
    r"(?<!\[Errno 104\] )Connection (closed|reset) by peer(?!')|(?<!\[Errno 32\] )Broken pipe"
    r"|Connection was likely closed|Read error \["
    r"|DistNetworkError|DistStoreError|RendezvousConnectionError|ncclRemoteError"
    r"|remote process exited|NCCL communicator was aborted|collective operation timeout"
    r"|Timed out waiting \d+ms|is killed by signal: Terminated"
)
_OF_THE_LAUNCHER = re.compile(r"torch/distributed/(run\.py|elastic/|launcher/)")


@dataclass(frozen=True)
class Error:
    """This is an exception that nothing caught."""

    rank: int | None
    """This is None if the exception was raised before the process knew its rank."""
    traceback: str

    @property
    def reason(self) -> str:
        who = "it" if self.rank is None else f"rank {self.rank}"
        raised = re.findall(r"^[\w.]+(?:: .*)?$", self.traceback, re.MULTILINE)
        what = raised[-1][:300] if raised else "an error"
        return f"the command failed: {who} raised {what}\n{self.traceback[-_SHOWN_CHARACTERS:]}"


def first_error(log: str) -> Error | None:
    lines = defaultdict[int, list[str]](list)
    for rank, line in _OF_A_RANK.findall(log):
        if line.startswith("Traceback (") or int(rank) in lines:
            lines[int(rank)].append(line)
    found = [Error(rank, "\n".join(own)) for rank, own in lines.items()]
    if not found and _OF_THE_LAUNCHER.search(log):  # its own traceback ends the log
        others = [each for each in _TRACEBACK.findall(log) if not _OF_THE_LAUNCHER.search(each)]
        found = [Error(None, each) for each in others[-1:]]
    return next((error for error in found if not lost_a_peer(error.traceback)), None)


def lost_a_peer(log: str) -> bool:
    return _LOST_A_PEER.search(log) is not None
