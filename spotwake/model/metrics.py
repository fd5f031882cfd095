"""Metrics as they are stored, outside the record. docs/metrics.md describes the format."""

from pydantic import BaseModel


class Values(BaseModel, ser_json_inf_nan="strings"):
    """Some values of one metric, in the order in which they were written."""

    steps: list[int] = []
    values: list[float] = []
    times: list[float] = []


class Batch(BaseModel):
    """What one node's command has reported since the batch before."""

    format: int = 1
    began: float = 0
    """When the attempt's command started."""
    saved: float = 0
    """When the checkpoint that it went on from was taken."""
    resumed: int | None = None
    """The step after which the helper or `resume: auto` began to train in this attempt."""
    reported: dict[str, Values] = {}
    tensorboard: dict[str, Values] = {}


class Naming(BaseModel):
    """What later attempts need in order to continue the same curves."""

    format: int = 1
    offsets: dict[str, int] = {}
    """By a training's folder: the steps of the trainings before it."""
    owners: dict[str, str] = {}
    """By a TensorBoard tag: the folder that wrote it first, and so has it as a name."""
