"""The worker's and the controller's timers are settings, so that a test stack can shorten them."""

from pydantic import BaseModel, PositiveFloat


class WorkerTimers(BaseModel, frozen=True, extra="forbid"):
    """These say how often the worker's background tasks run, and how long it waits."""

    heartbeat_seconds: PositiveFloat = 2
    """A worker writes its heartbeat and reads the run's record this often."""
    log_seconds: PositiveFloat = 2
    """A worker sends the new part of its log to storage this often."""
    publish_seconds: PositiveFloat = 0.25
    """A worker checks this often whether it has a whole save to upload."""
    outputs_seconds: PositiveFloat = 2
    """A worker lists the output folder this often."""
    guard_seconds: PositiveFloat = 0.5
    """A worker measures the pod's memory and disk this often."""
    first_back_off_seconds: PositiveFloat = 10
    """An attempt waits this long after a failed one. The wait doubles with each further failure."""
    quiet_seconds: PositiveFloat = 5
    """A save counts as whole after this long without a write, if nothing else shows that it is."""
    unsaved_seconds: PositiveFloat = 300
    """The user is warned after this much training without a checkpoint."""


class ControllerTimers(BaseModel, frozen=True, extra="forbid"):
    """These are the periods of the controller's reconcile loop."""

    round_seconds: PositiveFloat = 3
    """The controller reads the cluster and acts on it this often."""
    thorough_seconds: PositiveFloat = 60
    """This often, a pass also counts the messages and checks the index against the records."""
    settled_seconds: PositiveFloat = 120
    """A message counts as lost only this long after the last change, since the count can lag."""
    scan_pause_seconds: PositiveFloat = 10
    """A scan of a queue is repeated after this long. The pause doubles with each repeat."""
    failing_start_seconds: PositiveFloat = 600
    """A pod is given up once its image or one of its volumes has kept failing for this long."""


class Timers(BaseModel, frozen=True, extra="forbid"):
    """These are the timers of one stack. The defaults are the ones for Azure."""

    silent_seconds: PositiveFloat = 20
    """A worker that has written no heartbeat for this long is marked as lost by its peers."""
    worker: WorkerTimers = WorkerTimers()
    controller: ControllerTimers = ControllerTimers()
