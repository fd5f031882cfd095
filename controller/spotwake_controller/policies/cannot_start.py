"""This policy pauses a queue whose workers cannot start, and later lets it try again."""

import signal
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from pydantic import ValidationError

from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake.labels import AUTO_PAUSE, IMAGE_FAULTS, WORKER_EVENTS
from spotwake.scheduling.controller_report import AutoPause
from spotwake_controller.policies import useless_nodes
from spotwake_controller.policies.actions import LaneAction, RemoveJob, SetAutoPause
from spotwake_controller.views.lane import Job, LaneView

# The first pause is longer than a node stays idle by default, so that the node is removed.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 600, 24 * 3600
_LONGEST_START = timedelta(minutes=45)
# This many of a Job's four pods must fail. A disruption is not counted, nor what a run has caused.
_FAILURES = 3
# KEDA keeps failed Jobs, and an old one says nothing of the queue as it is now.
_FRESH = timedelta(minutes=1)
_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM)


class _Cause(NamedTuple):
    """A cause says why workers cannot start, and whether another image would mend that."""

    text: str
    is_the_image: bool = False


def decide(view: LaneView) -> Iterator[LaneAction]:
    generation, pause = view.scaled_job["metadata"]["generation"], auto_pause_of(view.scaled_job)
    is_paused = objects.is_paused(view.scaled_job)
    if pause and not pause.lifted:
        if failed := [job for job in view.jobs if job.has_failed]:
            yield from (RemoveJob(job.name, "it must not cause a second pause") for job in failed)
        elif not is_paused or pause.generation != generation or _has_served(pause, view):
            yield SetAutoPause(pause.model_copy(update={"lifted": True}))
        return
    current = (job for job in view.jobs if job.generation == str(generation))
    cause = next(filter(None, (_why_it_cannot_start(job, view) for job in current)), None)
    workers = 0 if cause else len(view.seats)
    if not cause and (text := useless_nodes.cause(view, pause.since if pause else None)):
        cause = _Cause(text)
    if cause and not is_paused:
        again = pause and pause.generation == generation
        seconds = 2 * pause.seconds if pause and again else _FIRST_PAUSE_SECONDS
        seconds = min(seconds, _LONGEST_PAUSE_SECONDS)
        yield SetAutoPause(
            AutoPause(
                cause=cause.text,
                blames_the_image=cause.is_the_image,
                generation=generation,
                since=view.at,
                seconds=seconds,
                workers=workers,
            )
        )
    elif pause and any(seat.started > pause.since for seat in view.seats.values()):
        yield SetAutoPause(None)


def _has_served(pause: AutoPause, view: LaneView) -> bool:
    """Return whether the pause has expired, or a worker has ended and so freed a working node."""
    return view.at >= pause.until or len(view.seats) < pause.workers


def auto_pause_of(scaled_job: Json) -> AutoPause | None:
    with suppress(ValidationError):
        return AutoPause.model_validate_json(
            scaled_job["metadata"].get("annotations", {}).get(AUTO_PAUSE, "")
        )
    return None


def is_paused_by_a_person(scaled_job: Json) -> bool:
    pause = auto_pause_of(scaled_job)
    return objects.is_paused(scaled_job) and not (pause and not pause.lifted)


def _why_it_stays_pending(pod: Json, view: LaneView) -> _Cause | None:
    warnings = _warnings(pod, view)

    longest = timedelta(seconds=view.timers.controller.failing_start_seconds)
    # A large image can take a long time to meet its first error.
    pulls = [_first_seen(each) for each in warnings if each["reason"] == "Failed"]
    is_overdue = view.at - min(pulls, default=objects.scheduled(pod)) > longest
    if is_overdue and (failure := objects.pull_failure(pod)):
        return _Cause(_one_line(f"the image cannot be pulled: {failure}"), is_the_image=True)
    # A pod that has gone on to pull its image looks the same, so only the failures' span counts.
    mounts = [each for each in warnings if each["reason"] == "FailedMount"]
    is_overdue = bool(mounts) and objects.seen(mounts[-1]) - min(map(_first_seen, mounts)) > longest
    if is_overdue and (failure := objects.mount_failure(pod, mounts)):
        return _Cause(f"a volume cannot be mounted: {failure}")
    if view.at - objects.scheduled(pod) > _LONGEST_START:
        return _Cause(_last_error(pod, view) or "its pod stays Pending on its node")
    return None


def _why_it_cannot_start(job: Job, view: LaneView) -> _Cause | None:
    for pod in job.pods_in("Pending"):
        if pod["spec"].get("nodeName") and (cause := _why_it_stays_pending(pod, view)):
            return cause
    failed = [pod for pod in job.pods_in("Failed") if _failed_by_itself(pod, view)]
    failed.sort(key=objects.created)
    if not job.has_failed or len(failed) < _FAILURES:
        return None
    ended = datetime.fromisoformat(objects.condition(job.raw, "Failed")["lastTransitionTime"])
    if view.at - ended > _FRESH:
        return None
    if any(seat.started > objects.created(failed[-1]) for seat in view.seats.values()):
        return None  # another worker has started since
    if objects.container_state(failed[-1]).get("terminated", {}).get("reason") == "OOMKilled":
        return _Cause(
            "its workers run out of memory before they take a run. Raise the queue's `memory`"
        )
    # A worker that has got far enough to report any other trouble has a working image.
    said = [
        event["reason"]
        for event in _warnings(failed[-1], view)
        if event.get("source", {}).get("component") == WORKER_EVENTS
    ]
    is_the_image = not said or any(reason in IMAGE_FAULTS for reason in said)
    text = _last_error(failed[-1], view) or "its pods fail at once"
    return _Cause(text, is_the_image and not ran_out_of_resources(failed[-1]))


def ran_out_of_resources(pod: Json) -> bool:
    """Return whether the pod was killed for its memory, or evicted by its kubelet, as for disk."""
    ended = objects.container_state(pod).get("terminated", {})
    return bool(ended.get("reason") == "OOMKilled" or pod["status"].get("reason") == "Evicted")


def _failed_by_itself(pod: Json, view: LaneView) -> bool:
    if ran_out_of_resources(pod):
        since, name = view.knows_attempts_since, pod["metadata"]["name"]
        has_had_a_run = name in view.seats or name in view.released
        return since is not None and objects.created(pod) >= since and not has_had_a_run
    ended = objects.container_state(pod).get("terminated", {})
    was_disrupted = objects.condition(pod, "DisruptionTarget").get("status") == "True"
    return not (was_disrupted or ended.get("exitCode") in _KILLED)


def _warnings(pod: Json, view: LaneView) -> list[Json]:
    uid = pod["metadata"]["uid"]
    own = (event for event in view.warnings if event["involvedObject"].get("uid") == uid)
    return sorted(own, key=objects.seen)


def _first_seen(event: Json) -> datetime:
    stamp = event.get("firstTimestamp")
    return datetime.fromisoformat(stamp) if stamp else objects.seen(event)


def _last_error(pod: Json, view: LaneView) -> str:
    warnings = [event["message"] for event in _warnings(pod, view)]
    ended = objects.container_state(pod).get("terminated", {})
    said = [*warnings[-1:], pod["status"].get("message"), ended.get("message")]
    return _one_line(next(filter(None, said), ""))


def _one_line(text: str) -> str:
    return " ".join(text.split())[-400:]
