"""This module makes a spare lane's ScaledJob from that of its queue, which the stack declares."""

import copy
import hashlib
import json

from spotwake import pod_environment
from spotwake.cluster import scale_up_delay
from spotwake.cluster.objects import Json
from spotwake.cluster.worker_size import set_size, set_variables
from spotwake.labels import BINDING, MADE_FROM
from spotwake.model.lanes.binding import Binding
from spotwake_controller.views.stack import Supply


def scaled_job_for(binding: Binding, template: Json, supply: Supply) -> Json | None:
    """Return the lane's ScaledJob, or None if the stack no longer has the size in that lane."""
    queue = supply.queues.get(binding.queue)
    size = queue.size(binding.shape.size) if queue else None
    if not (size and (pools := size.pools_in(binding.lane))):
        return None
    spec = copy.deepcopy(template["spec"])
    spec["maxReplicaCount"] = size.slots[binding.lane]
    spec["triggers"][0]["metadata"]["queueName"] = binding.name
    pod = spec["jobTargetRef"]["template"]["spec"]
    set_size(pod, size, pools, (taint for name in pools for taint in supply.pools[name].taints))
    variables = {
        pod_environment.QUEUE: binding.name,
        pod_environment.BINDING: binding.model_dump_json(),
        pod_environment.LOCK_SECONDS: str(supply.spare_lanes.lock_seconds),
    }
    set_variables(pod, variables)
    is_limited = any(supply.pools[name].node_limit for name in pools)
    delay = scale_up_delay.annotation(scale_up_delay.at_first(size.gpus > 0, is_limited))
    of_the_pod = spec["jobTargetRef"]["template"].setdefault("metadata", {})
    of_the_pod["annotations"] = of_the_pod.get("annotations", {}) | delay
    if binding.shape.image:
        pod["containers"][0]["image"] = binding.shape.image
    kind = {key: template[key] for key in ("apiVersion", "kind")}
    # Deleting the queue's ScaledJob, as `destroy` does, waits until this one has gone too.
    owner = {**kind, "name": binding.queue, "uid": template["metadata"]["uid"]}
    annotations = {
        BINDING: binding.model_dump_json(),
        MADE_FROM: hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:16],
    }
    metadata = {
        "name": binding.name,
        "annotations": annotations,
        "ownerReferences": [{**owner, "blockOwnerDeletion": True}],
    }
    return {**kind, "metadata": metadata, "spec": spec}
