"""The devices that the backend's tests run on, and a stand-in for another library's arrays."""

import pytest
import warpmill

CARD = "sim:h100"
HAS_GPU = warpmill.Device.cuda_count() > 0
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="there is no GPU"))

on_each_device = pytest.mark.parametrize("device", ["cpu", CARD, GPU])


class Foreign:
    """Shows an array through DLPack alone, and notes what it was asked."""

    def __init__(self, array):
        self.array, self.requests = array, []

    def __dlpack__(self, **options):
        self.requests.append(options)
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
