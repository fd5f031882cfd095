import pytest
import torch


def pytest_runtest_setup():
    if not torch.cuda.device_count():
        pytest.fail("These tests need an NVIDIA GPU, and a PyTorch that was built for CUDA.")
