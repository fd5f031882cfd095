"""This module decides what the differences between an undisturbed and an evicted run show.

What also differs between two undisturbed runs is noise, and says nothing about the resuming. Noise
in a result means that the runs cannot be compared at all.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from spotwake_ops.trial.comparing.findings import Finding

_SHOWN_PER_FILE = 3


@dataclass(frozen=True)
class Outcome:
    """An Outcome sorts the findings on the evicted run."""

    equal: list[Finding]
    differing: list[Finding]
    """These differ although the undisturbed runs agree on them."""
    noise: list[Finding]
    additions: list[Finding]

    @property
    def unsteady_results(self) -> list[Finding]:
        """Return the findings in `noise` that may be training results, given what is equal."""
        kinds = {each.kind for each in self.equal}
        harmless = {"time", "id"}
        if kinds & {"tensor", "score", "series", "number", "bytes"}:
            harmless |= {"series", "text"}
        if kinds & {"tensor", "score"}:
            harmless |= {"number", "bytes"}
        return [each for each in self.noise if each.kind not in harmless]

    @property
    def has_other_results(self) -> bool:
        """Return whether the eviction changed what may be a result of the training."""
        results = {"tensor", "score"}
        if not any(each.kind == "tensor" for each in self.equal):
            results.add("bytes")  # the weights are in a format that is not read, such as HDF5
        return any(each.kind in results for each in self.differing)


def needs_a_control(findings: Sequence[Finding]) -> bool:
    """Return whether only a second undisturbed run can tell the differences from noise."""
    kinds = {each.kind for each in findings if each.difference} - {"addition"}
    has_equal_tensors = any(each.kind == "tensor" for each in findings)
    return bool(kinds - {"time"} or (kinds and not has_equal_tensors))


def sort_out(
    findings: Sequence[Finding], control: Sequence[Finding] | None, seconds: float
) -> Outcome:
    """Sort the evicted run's findings into equal, differing, noise and additions.

    `control` has the findings on a second undisturbed run, if there was one. A rounded duration of
    at most `seconds`, the length of a run, is noise even if the undisturbed runs agree on it.
    """
    noisy = {each.name for each in control or [] if each.difference and each.kind != "addition"}
    outcome = Outcome([], [], [], [])
    for each in findings:
        # Two runs can agree on a rounded duration by chance.
        is_a_duration = each.rounded_seconds is not None and each.rounded_seconds <= seconds
        is_a_time = each.kind == "time" and (control is None or is_a_duration)
        if each.kind == "addition":
            outcome.additions.append(each)
        elif each.name in noisy or (each.difference and is_a_time):
            outcome.noise.append(each)
        else:
            (outcome.differing if each.difference else outcome.equal).append(each)
    return outcome


def listed(findings: Sequence[Finding], most: int = 15, *, with_values: bool = True) -> list[str]:
    """Return a line for each of the first few findings of each file, with results first."""
    ranked = sorted(findings, key=lambda each: each.kind not in ("tensor", "score"))
    counts, shown = Counter[str](), list[str]()
    for each in ranked:
        counts[each.file] += 1
        if counts[each.file] <= _SHOWN_PER_FILE and len(shown) < most:
            how = each.difference if with_values else None
            shown.append(f"  {each.name} {how}" if how else f"  {each.name}")
    more = len(findings) - len(shown)
    return [*shown, f"  and {more:,} more"] if more else shown
