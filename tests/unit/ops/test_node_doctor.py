"""`doctor` tells from codes, and not from wording, that MIG keeps a node's GPU from being used."""

import pytest

from spotwake.cluster.state import ClusterState
from spotwake.labels import BAD_GPU_TAINT, MIG_FAULT, MIG_STAYS_ON_EXIT_CODE
from spotwake.model.run import now
from spotwake_ops.checks.node_doctor import examine_node


def finding_for(taints=(), init_container=None):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": now().isoformat()}
    node = {
        "metadata": {"name": "node", "labels": {"kubernetes.azure.com/accelerator": "nvidia"}},
        "spec": {"taints": list(taints)},
        "status": {"conditions": [ready]},
    }
    status = {"phase": "Pending", "initContainerStatuses": [init_container or {}]}
    plugin = {"spec": {"nodeName": "node"}, "status": status}
    return examine_node(node, ClusterState([], [], [], {}, {}, ""), [], [plugin], []).name


@pytest.mark.parametrize(
    ("value", "name"),
    [(MIG_FAULT, "mig-without-instances"), ("there-is-no-CUDA-driver", "gpu-unusable")],
)
def test_a_workers_taint_says_whether_mig_is_the_cause(value, name):
    assert finding_for(taints=[{"key": BAD_GPU_TAINT, "value": value}]) == name


@pytest.mark.parametrize("when", ["state", "lastState"])
@pytest.mark.parametrize(
    ("code", "name"), [(MIG_STAYS_ON_EXIT_CODE, "mig-without-instances"), (1, "plugin-starting")]
)
def test_the_init_containers_exit_code_says_whether_it_gave_up(when, code, name):
    assert finding_for(init_container={when: {"terminated": {"exitCode": code}}}) == name
