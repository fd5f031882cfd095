"""Scripts that use a GPU in the usual ways are evicted, and compared with an undisturbed run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")
TORCHRUN = "python3 -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def compare(folder, command, **request):
    """Return the exit code and the output of `spotwake run --compare`."""
    usual = {"code": str(SCRIPTS), "outputs": ["result.pt"], "env": LOOPBACK | OFFLINE}
    (folder / "run.yaml").write_text(json.dumps({**usual, "command": command, **request}))
    spotwake = [sys.executable, "-c", "from spotwake_ops.cli import main; main()"]
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([*spotwake, "run", "--compare", "--evict-at-step=33"], **options)
    print(done.stdout)
    assert "using NVIDIA" in done.stdout
    return done.returncode, done.stdout


def assert_exact(code, output):
    assert code == 0 and "Same." in output
    assert re.search(r"went on from step 3\d,", output)


@pytest.mark.parametrize(
    "command",
    [
        "python3 compiled.py",
        "python3 mixed_precision.py",
        "python3 default_device.py",
        "python3 prefetching.py",
        "python3 recurrent.py",
        "python3 large_state.py",
        "python3 compiled_step.py",
        f"{TORCHRUN} 1 parallel.py nccl ddp",
        f"{TORCHRUN} 2 parallel.py gloo ddp",
        f"{TORCHRUN} 1 parallel.py nccl fsdp",
        f"{TORCHRUN} 1 parallel.py cpu:gloo,cuda:nccl offload",
    ],
    ids=lambda command: command.removeprefix(TORCHRUN),
)
def test_a_loop_with_the_helper_ends_as_if_left_alone(command, tmp_path):
    code, output = compare(tmp_path, command)
    assert_exact(code, output)
    assert "The check of the resume passed" in output


@pytest.mark.parametrize("script", ["whole_graph.py", "graphed_backward.py"])
def test_a_captured_step_goes_on_with_the_restored_state(script, tmp_path):
    assert_exact(*compare(tmp_path, f"python3 {script}"))


@pytest.mark.parametrize(
    "script", ["causal_model.py fp16", "causal_model.py lora", "lightning_module.py"]
)
def test_a_framework_ends_as_if_left_alone(script, tmp_path):
    code, output = compare(tmp_path, f"python3 {script}", resume="auto")
    assert_exact(code, output)
    assert "The check of the resume passed" in output


def test_kernels_that_are_not_deterministic_pass_the_check(tmp_path):
    _, output = compare(tmp_path, "python3 mixed_precision.py --fastest")
    assert "Attempt 2: succeeded" in output and "The check of the resume passed" in output


def test_a_script_that_saves_by_itself_ends_as_if_left_alone(tmp_path):
    assert_exact(*compare(tmp_path, "python3 saves_by_itself.py", outputs=["out", "result.pt"]))


def test_the_drills_model_ends_as_if_left_alone(tmp_path):
    command = "python3 -m spotwake_trainer.workloads.language_model --steps 60"
    assert_exact(*compare(tmp_path, command, outputs=[]))
