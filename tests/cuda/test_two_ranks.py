import pytest
from jobs import compare_with_one_rank

from pointsparse.core.device import choose_device, resolve_device


def test_two_ranks_on_the_gpu_equal_one_on_the_cpu():
    compare_with_one_rank("cuda", ["none"])


def test_nccl_carries_the_same_sums(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("NCCL needs a GPU for each rank")
    compare_with_one_rank("cuda", ["equal"], nccl=True)


def test_local_ranks_take_the_gpus_in_turn(standin):
    assert choose_device("auto", 3) == ("cuda:1", None)
    assert resolve_device("cuda") == "cuda:1"
