"""Where to compute, in which arithmetic, and with which kernels."""

from gfnet.hardware.arithmetic import arithmetic_on
from gfnet.hardware.devices import choose_device, default_device

__all__ = ["arithmetic_on", "choose_device", "default_device"]
