"""A sandbox simulates the delays and faults that its conditions name."""

from typing import Literal

from pydantic import BaseModel, Field

Health = Literal["up", "down", "throttled", "silent"]


class Conditions(BaseModel, extra="forbid", validate_assignment=True):
    """These are the simulated delays and faults, which `spotwake-sandbox set` changes."""

    boot_seconds: float = Field(default=2, ge=0)
    pull_seconds: float = Field(default=3, ge=0)
    minute_seconds: float = Field(default=2, ge=0)
    scan_seconds: float = Field(default=0, ge=0)
    notice_seconds: float = Field(default=10, ge=0)
    node_removal_seconds: float = Field(default=1, ge=0)
    token_seconds: int = Field(default=3600, ge=1)
    preempt_event: bool = True
    early_warning: Literal["unserved", "served", "raised"] = "unserved"
    drain: bool = True
    spot_shortage: bool = False
    spot_quota: int = Field(default=10_000, ge=0)
    service_bus: Health = "up"
    blob: Health = "up"
    token: Health = "up"
    roles_apply: bool = True
    hold_blob: str = ""
    hold_after: bool = False
    keda_runs: bool = True
    keda_is_strict: bool = False
    cluster_stopped: bool = False
    outside: bool = False
    deployer: Literal["Owner", "Contributor", "GroupOwner"] = "Owner"
    gpu: Literal["fine", "absent", "unadvertised", "hidden", "mig"] = "fine"
    image: Literal["complete", "pytorch", "bare", "missing"] = "complete"
    egress: bool = True
