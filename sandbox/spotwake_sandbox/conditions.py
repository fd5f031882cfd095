"""A sandbox simulates the delays and faults that its conditions name."""

from typing import Literal

from pydantic import BaseModel, Field

Health = Literal["up", "down", "throttled", "silent"]


class Conditions(BaseModel, extra="forbid", validate_assignment=True):
    """These are the simulated delays and faults, which `spotwake-sandbox set` changes."""

    boot_seconds: float = Field(default=2, ge=0)
    """A node takes this long to start."""
    pull_seconds: float = Field(default=3, ge=0)
    """An image takes this long to pull."""
    minute_seconds: float = Field(default=2, ge=0)
    """A minute of the autoscaler's lasts this long."""
    scan_seconds: float = Field(default=0, ge=0)
    """The autoscaler looks this often. The real one's is 10, and its other waits scale with this.
    """
    notice_seconds: float = Field(default=10, ge=0)
    """An eviction's notice lasts this long."""
    node_removal_seconds: float = Field(default=1, ge=0)
    """A dead node's object stays, and counts against its pool, for this long."""
    token_seconds: int = Field(default=3600, ge=1)
    """A token is valid for this long."""
    preempt_event: bool = True
    """A notice comes as a Preempt event."""
    early_warning: Literal["unserved", "served", "raised"] = "unserved"
    """Azure's earlier warning is `unserved`, `served`, or `raised` for every VM."""
    drain: bool = True
    """A notice comes as SIGTERM."""
    spot_shortage: bool = False
    """No Spot node comes."""
    spot_quota: int = Field(default=10_000, ge=0)
    """The subscription may have this many Spot vCPUs."""
    service_bus: Health = "up"
    """Service Bus is `up`, `down`, `throttled` or `silent`."""
    blob: Health = "up"
    """Blob Storage is `up`, `down`, `throttled` or `silent`."""
    token: Health = "up"
    """Sign-in is `up`, `down`, `throttled` or `silent`."""
    roles_apply: bool = True
    """Role assignments have taken effect."""
    hold_blob: str = ""
    """Blob requests that match this pattern get no answer."""
    hold_after: bool = False
    """The requests that get no answer do take effect."""
    keda_runs: bool = True
    """KEDA's operator is running."""
    keda_is_strict: bool = False
    """KEDA needs its annotation and a restart, and refuses `strategy: default`, as some releases
    do.
    """
    cluster_stopped: bool = False
    """The cluster is as after `az aks stop`, except that pods run on."""
    outside: bool = False
    """People are outside the stack's network and its authorised ranges."""
    deployer: Literal["Owner", "Contributor", "GroupOwner"] = "Owner"
    """The deployer is the subscription's `Owner` or `Contributor`, or only a `GroupOwner`."""
    gpu: Literal["fine", "absent", "unadvertised", "hidden", "mig"] = "fine"
    """A node's GPU is `fine`, `absent`, `unadvertised`, `hidden` from CUDA, or in `mig` mode."""
    image: Literal["complete", "pytorch", "bare", "missing"] = "complete"
    """The image is `complete`, has only `pytorch` as the default one has, is `bare`, or is
    `missing`.
    """
    egress: bool = True
    """Pods reach more than loopback, such as pip's usual index."""
