"""A plain image has none of our libraries, so the worker and the controller install them."""

from spotwake.labels import CONTROLLER
from spotwake.model.run import now
from spotwake.storage.controller_report import read_report
from spotwake_sandbox.simulated.cluster.fleet import pod_path
from support.rig import NAMESPACE
from support.waiting import until


def test_a_worker_installs_its_libraries_once_and_keeps_them_from_the_command(empty, tmp_path):
    rig = empty.deploy()
    until(lambda: read_report(rig.blobs))
    rig.conditions(image="bare")
    (controller,) = rig.kube.items(f"/api/v1/namespaces/{NAMESPACE}-gpu/pods")
    rig.kube.delete(pod_path(controller))
    until(lambda: not rig.kube.get(pod_path(controller)))
    replaced = now()
    (tmp_path / "train.py").write_text(
        "import importlib.util, six\nprint('azure is', importlib.util.find_spec('azure'))"
    )
    run_id = rig.submit("python3 train.py", code=str(tmp_path), requirements=["six"])
    assert "worker's libraries" in rig.phase(run_id, "installing").text
    assert rig.finished(run_id, 300).state == "succeeded", rig.log(run_id)
    assert "azure is None" in rig.log(run_id)
    until(lambda: read_report(rig.blobs).at > replaced, 300)
    assert read_report(rig.blobs).faults == []
    assert "The image lacks" in rig.pod_logs(f"{CONTROLLER}-*")

    until(lambda: not rig.pods("Running"))
    rig.conditions(egress=False)
    request = {"code": str(tmp_path), "requirements": ["six"], "retries": 0}
    again = rig.finished(rig.submit("python3 train.py", **request))
    said = rig.pod_logs(again.attempts[0].pod)
    assert "Fetched the libraries" in said
    # Without containers each pod has other paths, which installed scripts would have in them.
    if not rig.site.no_containers:
        assert (again.state, "Using the stored requirements" in said) == ("succeeded", True)
