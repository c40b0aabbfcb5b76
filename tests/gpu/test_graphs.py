"""The simulated CUDA graphs have the limits of real ones, or the tests that use them would prove nothing."""

import pytest
import torch

from gfnet.hardware.capture import Recorder
from tests.gpu.simdevice import DeviceFault, simulate


def test_a_replay_reads_the_devices_new_values_and_the_hosts_old_ones():
    with simulate():
        numbers = torch.ones(3, device="cuda")
        total = torch.zeros(3, device="cuda")
        factor = torch.tensor(2.0)
        replay, product = Recorder().record(lambda: total.add_(numbers) * factor)
        assert total.tolist() == [0, 0, 0]
        assert product.isnan().all()

        numbers.fill_(5)
        factor.fill_(100)
        replay()
        replay()
        assert product.tolist() == [20, 20, 20]


@pytest.mark.parametrize("work", [torch.Tensor.item, torch.Tensor.nonzero, lambda x: x + torch.ones(1).cuda()])
def test_a_capture_may_neither_wait_for_the_device_nor_copy_to_it(work):
    with simulate():
        number = torch.ones(1, device="cuda")
        with pytest.raises(DeviceFault, match="capturing"):
            Recorder().record(lambda: work(number))
