"""This module defines how metrics are stored.

Under `metrics/RUN/`, `values/ATTEMPT/NODE-PART.jsonl` is an append blob with a line of JSON for
each batch of values. A reader applies the batches in the order of the blobs' names.
`naming-NODE.json` has each training's first step, the folder that owns each TensorBoard tag, and
the ids of the runs in W&B and MLflow. Only workers read it.
"""

from pydantic import BaseModel


class Values(BaseModel, ser_json_inf_nan="strings"):
    """`Values` holds some values of one metric, in the order in which they were written."""

    steps: list[int] = []
    values: list[float] = []
    times: list[float] = []


class Batch(BaseModel):
    """A `Batch` holds what one node's command has reported since the previous batch."""

    format: int = 1
    began: float = 0
    """This is the Unix time at which the attempt's command started."""
    saved: float = 0
    """This is the Unix time at which the restored checkpoint was taken, or 0 without one."""
    resumed: int | None = None
    """The helper or `resume: auto` began to train after this step in this attempt."""
    reported: dict[str, Values] = {}
    tensorboard: dict[str, Values] = {}


class Naming(BaseModel):
    """`Naming` holds what later attempts need to give their metrics the same names and steps."""

    format: int = 1
    offsets: dict[str, int] = {}
    """This maps each training loop's folder to the number of steps that earlier loops took."""
    owners: dict[str, str] = {}
    """This maps each TensorBoard tag to the folder that wrote it first.

    That folder's scalar is named by the tag alone. Other folders' names get a prefix.
    """
    tracker_runs: list[str] = []
    """These lines name the runs that the command has started in W&B and MLflow."""
