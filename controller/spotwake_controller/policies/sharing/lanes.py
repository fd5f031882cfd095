"""This module deals out the spare lanes, in the order in which runs ask for them."""

from collections import Counter

from spotwake_controller.views.stack import LaneKey, StackView


class LaneClaims:
    """The claims say which shapes keep or get a spare lane in this pass."""

    def __init__(self, view: StackView) -> None:
        self._bound = {key for key in view.lanes if key.shape}
        self._free = len(view.free_spares)
        # A shape is identified by the key of its main lane.
        self._runs = Counter[LaneKey]()
        for key, lane in view.lanes.items():
            if key.shape:
                self._runs[key._replace(lane="main")] += len(lane.runs)
        self._draining: set[LaneKey] = set()
        self._refused: set[LaneKey] = set()
        self.claimed: set[LaneKey] = set()

    def claim(self, key: LaneKey) -> bool:
        """Claim this lane for a run, and return whether the run gets it.

        If no spare is left, the shape with the fewest runs is refused from then on, so that its
        lane empties. Otherwise the shapes that have lanes could keep them for ever.
        """
        if (shape := key._replace(lane="main")) in self._draining:
            return False
        if key in self._bound or key in self.claimed or self._free:
            self._free -= key not in self._bound and key not in self.claimed
            self.claimed.add(key)
            return True
        others = [each for each in self._runs if each not in (*self._draining, shape)]
        if others and key not in self._refused:
            self._draining.add(min(others, key=self._runs.__getitem__))
        self._refused.add(key)
        return False
