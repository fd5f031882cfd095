"""These functions write CEL rules for the pods that the controller may ask for.

A policy that uses them defines the variables `pod` and `container`.
"""

import json
from collections.abc import Sequence
from typing import Any

from spotwake.labels import POOL_LABEL


def runs_only(command: Sequence[str]) -> str:
    absent = [f"variables.pod.{key}" for key in ("initContainers", "ephemeralContainers")]
    absent += [
        f"variables.container.{key}"
        for key in (
            "args",
            "envFrom",
            "lifecycle",
            "livenessProbe",
            "readinessProbe",
            "startupProbe",
        )
    ]
    return " && ".join(
        [
            "size(variables.pod.containers) == 1",
            f"variables.container.command == {json.dumps(command)}",
            "variables.container.env.all(e, !has(e.valueFrom) || has(e.valueFrom.fieldRef))",
            *(f"!has({path})" for path in absent),
        ]
    )


def has_an_admitted_image(connection: dict[str, Any], queue_images: Sequence[str]) -> str:
    image = "variables.container.image"
    admitted = f"{image}.matches('@sha256:[0-9a-f]{{64}}$')"
    if (places := connection.get("allowed_images")) is not None:
        starts = [f"{place}{end}" for place in places for end in "/@"]
        admitted += f" && {json.dumps(starts)}.exists(start, {image}.startsWith(start))"
    return f"{image} in {json.dumps(sorted(set(queue_images)))} || ({admitted})"


def stays_on(pools: list[str]) -> str:
    required = "variables.pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"
    return (
        f"!has(variables.pod.nodeName) && {required}.nodeSelectorTerms.all(term, "
        f"term.matchExpressions.exists(m, m.key == '{POOL_LABEL}' && m.operator == 'In' && "
        f"m.values.all(pool, pool in {json.dumps(pools)})))"
    )
