"""A short storm, with each kind of fault once. `make chaos` runs the long one."""

from chaos.storm import FAULTS, storm


def test_a_storm_loses_no_run_and_changes_no_model(empty):
    found = storm(empty.deploy(nodes=8, maxParallel=4), runs=4, faults=len(FAULTS), seed=1)
    assert {kind: ids for kind, ids in found["wrong"].items() if ids} == {}
    assert sum(found["attempts"].values()) > found["runs"] >= 4
