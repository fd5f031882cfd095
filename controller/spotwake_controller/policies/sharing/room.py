"""This module counts the free GPUs of each pool, node by node."""

from collections.abc import Iterable, Mapping

from spotwake.model.connection import Gpus, PoolOffer, SizeOffer

Needs = Mapping[str, Gpus]
"""This maps each pool that a worker can use, best first, to the GPUs that it takes there."""


class Room:
    """A room counts the GPUs that are free at the pools' largest size. A CPU node counts as one.

    Pools go by their names in the stack, so that the zones of a spread pool count as one.
    """

    def __init__(self, pools: Mapping[str, PoolOffer]) -> None:
        self._pools = pools
        self._free: dict[str, list[Gpus]] = {
            pool.group or name: [max(1, pool.gpus)] * pool.max_nodes for name, pool in pools.items()
        }
        self._nodes: dict[str, list[str]] = {group: [] for group in self._free}
        self._on_surge_nodes: dict[str, Gpus] = dict.fromkeys(self._free, 0)
        """These GPUs are in use on nodes beyond the pool's largest size, as after an eviction."""

    def needs_of(self, size: SizeOffer, pools: Iterable[str]) -> Needs:
        return {
            self._pools[name].group or name: max(1, size.gpus_taken.get(name, size.gpus))
            for name in pools
        }

    def occupy(self, size: SizeOffer, pool: str, node: str) -> None:
        """Subtract the GPUs of a worker that has its node. Call this for all before any `take`."""
        ((group, gpus),) = self.needs_of(size, [pool]).items()
        if node not in (known := self._nodes[group]):
            known.append(node)
        if (place := known.index(node)) < len(self._free[group]):
            self._free[group][place] -= gpus
        else:
            self._on_surge_nodes[group] += gpus

    def holds(self, needs: Needs) -> int:
        """Return how many more such workers there is room for."""
        return sum(self._holds_in(group, gpus) for group, gpus in needs.items())

    def _holds_in(self, group: str, gpus: Gpus) -> int:
        free = [max(0, each) for each in self._free[group]]
        in_all = max(0, sum(free) - self._on_surge_nodes[group])
        return min(sum(each // gpus for each in free), in_all // gpus)

    def take(self, needs: Needs, workers: int) -> None:
        """Subtract the GPUs of workers without a node, from the fullest nodes that hold them."""
        for group, gpus in needs.items():
            free = self._free[group]
            for place in sorted(range(len(free)), key=free.__getitem__):
                count = min(workers, max(0, free[place]) // gpus)
                free[place] -= count * gpus
                workers -= count
