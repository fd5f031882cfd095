"""The worker and `gpu-check` find the GPU, and read it through NVIDIA's real libraries."""

from statistics import fmean

import torch
from torch import distributed

from spotwake.azure.vm_sizes import VM_SIZES
from spotwake_ops.checks.gpu_check import expectation
from spotwake_trainer.worker.node.gpu_probe import find_gpu
from spotwake_trainer.worker.node.gpu_sampler import GpuSampler
from spotwake_trainer.workloads import backends, gpu_gates
from support.waiting import until


def test_the_probe_names_the_gpu():
    assert find_gpu() == torch.cuda.get_device_name()


def test_the_sampler_sees_work_and_memory():
    matrix, readings = torch.randn(2**14, 2**14, device="cuda"), []
    sampler = GpuSampler(torch.cuda.device_count())

    def is_seen_busy():
        for _ in range(3):
            (matrix @ matrix).sum().item()
        readings.extend(period.gpus[0] for period in sampler.take())
        return len(readings) > 2 and fmean(each.percent for each in readings[-2:]) > 50

    try:
        until(is_seen_busy, 60)
    finally:
        sampler.close()
    assert matrix.nbytes < readings[-1].used_bytes < readings[-1].total_bytes


def test_the_gates_pass_for_a_size_with_this_card_and_no_other():
    listed = [name for name, size in VM_SIZES.items() if size.gpu_memory_gb]
    fitting = [name for name in listed if gpu_gates.identity(expectation(name))["passed"]]
    assert fitting and all(VM_SIZES[name].gpu in torch.cuda.get_device_name() for name in fitting)
    for gate in (gpu_gates.throughput, gpu_gates.convergence):
        result = gate(expectation(fitting[0]))
        assert result["passed"], result["finding"]


def test_a_whole_card_gets_nccl_for_its_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        group = backends.gradient_group("cuda")
        distributed.all_reduce(gradient := torch.ones(1, device="cuda"), group=group)
        assert (distributed.get_backend(group), gradient.item()) == ("nccl", 1)
    finally:
        distributed.destroy_process_group()
