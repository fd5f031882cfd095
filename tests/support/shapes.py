"""A stack with pools of several sizes, as the components describe it, and its ScaledJobs."""

import copy
from types import SimpleNamespace

from spotwake import Connection
from spotwake.cluster.autoscaler_status import ScaleUps
from spotwake.cluster.objects import binding_of
from spotwake.model.connection import SpareLanes
from spotwake_components.pools import offers
from spotwake_components.settings import PoolSettings, QueueSettings
from spotwake_components.settings.models import each_in_aks

FOUR_T4, ONE_A100 = "Standard_NC64as_T4_v3", "Standard_NC24ads_A100_v4"
NO_GPU = "Standard_D8s_v5"
DIGEST = "sha256:" + "a" * 64


def connection_of(pools, queues, spares=3, **more):
    """Return the connection of a stack that has these settings."""
    settings = {name: PoolSettings.model_validate(each) for name, each in pools.items()}
    declared = SimpleNamespace(
        settings=settings, in_aks=lambda names: each_in_aks({key: settings[key] for key in names})
    )
    wanted = {name: QueueSettings.model_validate(each) for name, each in queues.items()}
    place = ("resource_manager", "id", "namespace", "plugin_namespace", "location")
    return Connection(
        service_bus={"host": "localhost"},
        service_bus_id="",
        container_url="",
        cluster=dict.fromkeys(place, ""),
        pools=offers.pool_offers(declared, wanted.values()),
        queues={name: offers.queue_offer(each, declared) for name, each in wanted.items()},
        spare_lanes=SpareLanes(count=spares),
        **more,
    )


class ScaledJobs:
    """This is the part of Kubernetes that holds ScaledJobs. `step` is called before each call."""

    def __init__(self, connection, step=lambda: None):
        self.step, self.items = step, {}
        for name, lane in connection.lanes.items():
            pod = {
                "containers": [{"image": "the-queues", "env": []}],
                "volumes": [{"name": "scratch"}, {"name": "shm"}],
            }
            self.items[name] = {
                "apiVersion": "keda.sh/v1alpha1",
                "kind": "ScaledJob",
                "metadata": {"name": name, "uid": name, "generation": 1, "annotations": {}},
                "spec": {
                    "maxReplicaCount": connection.queues[lane.queue]
                    .sizes["default"]
                    .slots[lane.lane],
                    "triggers": [{"metadata": {"queueName": name}}],
                    "jobTargetRef": {"template": {"spec": pod}},
                },
            }

    def bound(self):
        return {name: found for name, each in self.items.items() if (found := binding_of(each))}

    def scaled_jobs(self):
        self.step()
        return copy.deepcopy(self.items)

    def create_scaled_job(self, scaled_job):
        self.step()
        scaled_job["metadata"] |= {"generation": 1, "uid": binding_of(scaled_job).id}
        return self.items.setdefault(scaled_job["metadata"]["name"], scaled_job) is scaled_job

    def change_scaled_job(self, seen, patch):
        self.step()
        item = self.items[seen["metadata"]["name"]]
        annotations = item["metadata"]["annotations"] | patch["metadata"]["annotations"]
        item["metadata"]["annotations"] = {key: text for key, text in annotations.items() if text}
        item["spec"] = patch.get("spec", item["spec"])

    def remove_scaled_job(self, name):
        self.step()
        self.items.pop(name, None)

    def jobs(self):
        return {}

    def gpu_nodes(self):
        return []

    def leases(self):
        return {}

    def scale_ups(self):
        return ScaleUps()
