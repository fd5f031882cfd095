"""The node's MIG script, with a PATH that holds nothing but fakes and harmless tools."""

import shutil
import subprocess

import pytest

from spotwake.labels import MIG_STAYS_ON_EXIT_CODE
from support import ROOT

NVIDIA_SMI = """
read -r mode < "${STATE_DIR%/*}/mode"
[ "$mode" = silent ] && exit 9
if [ "$1" = -mig ]; then
    [ "$mode" = resettable ] || exit 3
    echo Disabled > "${STATE_DIR%/*}/mode"
elif [ "$mode" = Disabled ]; then echo Disabled; echo Disabled
else echo Disabled; echo Enabled; fi
"""


@pytest.fixture
def boot(tmp_path):
    tools = tmp_path / "bin"
    tools.mkdir()
    fakes = {"nvidia-smi": NVIDIA_SMI, "systemctl": 'echo "systemctl $1"', "sleep": "", "sync": ""}
    for name, script in fakes.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    for name in ("mkdir", "rm"):
        (tools / name).symlink_to(shutil.which(name))

    def boot(mode):
        (tmp_path / "mode").write_text(f"{mode}\n")
        result = subprocess.run(
            ["/bin/sh", ROOT / "components/spotwake_components/pools/prepare_mig.sh"],
            env={"PATH": str(tools), "STATE_DIR": str(tmp_path / "state")},
            capture_output=True,
            text=True,
        )
        assert (result.returncode == MIG_STAYS_ON_EXIT_CODE) == ("still on" in result.stderr)
        restarted = "systemctl reboot" in result.stdout
        return "restart" if restarted else "ready" if result.returncode == 0 else result.stderr

    return boot


@pytest.mark.parametrize("mode", ["Disabled", "resettable"])
def test_a_card_that_is_or_can_be_set_right_needs_no_restart(boot, mode):
    assert boot(mode) == "ready"


def test_restarts_are_bounded(boot):
    assert [boot("stuck"), boot("stuck")] == ["restart", "restart"]
    assert "MIG is still on after 2 restarts" in boot("stuck")


def test_a_parked_node_that_gets_another_card_may_restart_again(boot):
    modes = ["stuck", "stuck", "Disabled", "stuck"]
    assert list(map(boot, modes)) == ["restart", "restart", "ready", "restart"]


def test_a_silent_driver_does_not_pass_for_ready(boot):
    assert "does not answer" in boot("silent")
