"""Devices, arrays and DLPack."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import warpmill
from backends import CARD, Foreign, on_each_device
from numpy.testing import assert_array_equal
from warpmill import Device, Stream, ops

DTYPES = ["float32", "float64", "uint8", "int32", "uint32", "int64", "uint64"]


def capsule_name(capsule):
    return repr(capsule).split('"')[1]


def test_devices():
    assert Device("cpu", threads=3) == Device("cpu") != Device(CARD)
    assert "3 threads" in str(pickle.loads(pickle.dumps(Device("cpu", threads=3))))
    assert (Device("cpu").ordinal, Device(CARD).ordinal) == (None, 0)
    assert "simulated" in str(Device(CARD))
    with pytest.raises(ValueError, match="'tpu' is not a device"):
        Device("tpu")
    with pytest.raises((RuntimeError, ValueError)):
        Device("cuda:999")


@on_each_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_values_survive_a_device(device, dtype):
    for values in (np.arange(6).reshape(2, 3).T, np.array(7), np.zeros((0, 3))):
        array = warpmill.array(values, dtype, device=device)
        assert (array.shape, array.dtype, array.device) == (values.shape, dtype, Device(device))
        assert_array_equal(array.numpy(), values.astype(dtype), strict=True)


@on_each_device
def test_views_are_numpys(device):
    values = np.arange(24.0).reshape(2, 3, 4)
    array = warpmill.array(values, device=device)
    for key in np.s_[1, -1, 1:, (0, 1, 2), (1, slice(None, None, 2)), 5:, :: 2**62]:
        assert_array_equal(array[key].numpy(), values[key], strict=True)
    assert_array_equal(array.T[1:, 2].numpy(), values.T[1:, 2])
    assert_array_equal(array[1].reshape(6, 2).numpy(), values[1].reshape(6, 2))
    assert [float(it) for it in array[0, 0]] == [0, 1, 2, 3]
    for key, error in [(2, IndexError), ((0,) * 4, IndexError), (np.s_[::-1], ValueError)]:
        with pytest.raises(error):
            array[key]
    with pytest.raises(ValueError, match="contiguous"):
        array.T.reshape(24)


def test_reshaping_is_numpys():
    values = np.arange(6.0)
    array = warpmill.array(values, device="cpu")
    for shape in [(-1,), (3, -1), ((-1, 1, 2),), ([6, 1],)]:
        assert_array_equal(array.reshape(*shape).numpy(), values.reshape(*shape), strict=True)
    for shape in [(5,), (4, -1), (-1, -1), (-2, -3), (0, -1), (2**40, 2**40)]:
        with pytest.raises(ValueError, match="cannot reshape 6"):
            array.reshape(shape)


def test_a_comparison_is_never_just_false():
    six = warpmill.array(6.0, device="cpu")
    for compare in (lambda: six == 6, lambda: 6.0 != six, lambda: six == six.T):
        with pytest.raises(TypeError, match="item"):
            compare()
    assert int(six) == 6 and six not in (None, "six")


@on_each_device
def test_array_makes_a_copy_that_will_do(device):
    values = np.arange(12).reshape(3, 4)
    there = warpmill.array(values, device=device)
    for given in (there[:, ::2], values.astype(">i8")[:, ::2]):
        for dtype in (None, "int32", "float32"):
            copy = warpmill.array(given, dtype, device=device).reshape(6).numpy()
            assert_array_equal(copy, np.arange(0, 12, 2, dtype), strict=True)
    for given in (["a"], [1, None], [True]):
        with pytest.raises(TypeError, match="not supported"):
            warpmill.array(given, device=device)


@on_each_device
def test_an_array_cannot_be_read_during_a_capture(device):
    x = warpmill.zeros(1, device=device)
    for read in (x.item, x.__dlpack__):
        with pytest.raises(RuntimeError, match="reading an array cannot be captured"):
            Stream(device).capture(read)


def test_array_copies_and_from_dlpack_shares():
    values = np.zeros((4, 6), np.float32)
    copy, shared = warpmill.array(values, device="cpu"), warpmill.from_dlpack(values[1:, 2:5])
    ops.fill(shared, 1)
    assert values.sum() == values[1:, 2:5].sum() == 9 and not copy.numpy().any()
    again = np.from_dlpack(shared)
    assert (again.ctypes.data, again.strides) == (values[1:, 2:].ctypes.data, values.strides)
    assert np.shares_memory(np.asarray(shared), values)
    assert not np.shares_memory(np.array(shared), values)


def test_memory_lives_as_long_as_its_last_user():
    values = np.ones(3)
    owner, last = weakref.ref(values), np.from_dlpack(warpmill.from_dlpack(values)[1:])
    unused = warpmill.from_dlpack(values).__dlpack__()
    del values
    gc.collect()
    assert owner() is not None and last.sum() == 2
    del last, unused
    assert owner() is None


def test_a_refused_array_is_released():
    values = np.ones(3, np.float16)
    owner = weakref.ref(values)
    with pytest.raises(TypeError, match="float16"):
        warpmill.from_dlpack(values)
    del values
    assert owner() is None


def test_read_only_arrays_stay_so():
    values = np.ones(3)
    values.flags.writeable = False
    array = warpmill.from_dlpack(values)
    assert ops.sum(values).item() == 3 and not np.from_dlpack(array).flags.writeable
    for out in (values, array, array[:]):
        with pytest.raises(ValueError, match="`out` is read-only"):
            ops.fill(out, 0)
    with pytest.raises(BufferError, match="read-only"):
        array.__dlpack__()
    assert np.from_dlpack(array, copy=True).flags.writeable


def test_both_kinds_of_capsule_are_used_once():
    array = warpmill.array([1.0, 2.0], device="cpu")
    for version, name in [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 2), "dltensor_versioned")]:
        capsule = array.__dlpack__(max_version=version)
        assert capsule_name(capsule) == name
        assert_array_equal(warpmill.from_dlpack(capsule), [1, 2])
        assert capsule_name(capsule) == f"used_{name}"
        with pytest.raises(ValueError, match="unused DLPack capsule"):
            warpmill.from_dlpack(capsule)


def test_a_producer_from_before_versions():
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    assert ops.sum(Old(np.ones(3))).item() == 3


def test_exporting_from_a_card():
    array = warpmill.array([1.0, 2.0], device=CARD)
    assert array.__dlpack_device__() == (2, 0)
    assert_array_equal(np.from_dlpack(array, device="cpu"), [1, 2])
    with pytest.raises(BufferError, match="needs a copy"):
        array.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(array)
    for stream in (None, -1, 1, 2):
        assert capsule_name(array.__dlpack__(stream=stream)) == "dltensor"
    for source, stream in [(array, 0), (array.to("cpu"), 1)]:
        with pytest.raises(ValueError, match="`stream`"):
            source.__dlpack__(stream=stream)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_foreign_arrays_on_a_card(is_wrapped):
    stream = Stream.wrap(Stream(CARD)) if is_wrapped else Stream(CARD)
    x, host = Foreign(warpmill.array([1.0, 2.0], device=CARD)), Foreign(np.ones(2))
    ops.scale(3, x, out=x, stream=stream)
    if is_wrapped:
        stream.synchronize()
    assert_array_equal(x.array.numpy(), [3, 6])
    ops.copy(x, out=host, stream=stream)
    assert_array_equal(host.array, [3, 6])
    assert x.requests[0] == {"stream": 1, "max_version": (1, 0)}
    assert host.requests == [{"max_version": (1, 0)}]
    with pytest.raises(ValueError, match="on cuda:0, but the work is on cpu"):
        ops.sum(x, stream=Stream("cpu"))


@on_each_device
def test_impossible_arrays(device):
    with pytest.raises(MemoryError):
        warpmill.zeros(2**50, device=device)
    for shape in [(2**40, 2**40), (0, 2**40, 2**40), (-1,), (1,) * 65]:
        with pytest.raises(ValueError, match="shape"):
            warpmill.zeros(shape, device=device)
    for dtype in ["float16", "bool", ">f4", "object"]:
        with pytest.raises(TypeError, match="not supported"):
            warpmill.zeros(1, dtype, device=device)
