"""A stack view is what the controller sees of all queues together, since they can share pools."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from spotwake.model.connection import Connection, PoolOffer, QueueOffer, SpareLanes
from spotwake.model.lanes.binding import Binding, Lane, Shape
from spotwake.model.run import Seat
from spotwake.scheduling.controller_report import Start
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.queue import QueueView


@dataclass(frozen=True)
class Supply:
    """The supply is what the stack has to share among its runs."""

    queues: Mapping[str, QueueOffer] = field(default_factory=dict)
    pools: Mapping[str, PoolOffer] = field(default_factory=dict)
    spare_lanes: SpareLanes = field(default_factory=SpareLanes)
    gpus_per_owner: int | None = None

    @classmethod
    def of(cls, connection: Connection) -> Self:
        most = connection.limits.gpus_per_owner
        return cls(connection.queues, connection.pools, connection.spare_lanes, most)


class LaneKey(NamedTuple):
    """A lane key says which runs a lane serves. A queue's own lanes have no shape."""

    queue: str
    lane: Lane
    shape: Shape | None

    @classmethod
    def of(cls, binding: Binding) -> Self:
        return cls(binding.queue, binding.lane, binding.shape)


@dataclass(frozen=True, kw_only=True)
class StackView:
    """A stack view describes every queue's runs and lanes at one moment."""

    at: datetime
    supply: Supply
    queues: dict[str, QueueView]
    """Each of these has all of its queue's runs, whatever their shapes."""
    lanes: dict[LaneKey, LaneView]
    free_spares: list[int]
    seats: dict[str, list[Seat]] = field(default_factory=dict)
    """This maps a run's id to its live workers, whether they train or wait."""
    starts: dict[str, list[Start]] = field(default_factory=dict)
