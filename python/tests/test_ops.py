"""The operations against NumPy, and streams and graphs."""

import itertools

import numpy as np
import pytest
import warpmill
from backends import CARD, on_each_device
from numpy.testing import assert_allclose, assert_array_equal
from warpmill import Stream, ops


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(0.5, 2, shape).astype(dtype)


def check(result, expected):
    assert result.shape == np.shape(expected)
    assert_allclose(result.numpy(), expected, rtol=2e-5)


UNARY = [
    *[(getattr(ops, it), getattr(np, it)) for it in "exp log sqrt sin cos floor".split()],
    (lambda x, **to: ops.scale(3, x, **to), lambda x: 3 * x),
    (lambda x, **to: ops.clamp(x, 1, 1.5, **to), lambda x: x.clip(1, 1.5)),
    (lambda x, **to: ops.activate(x, "tanh", **to), np.tanh),
    (lambda x, **to: ops.sub(x, 0.25, **to), lambda x: x - 0.25),
    (lambda x, **to: ops.add(1, x, **to), lambda x: 1 + x),
    (ops.softmax, lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
]
BINARY = [(ops.add, np.add), (ops.sub, np.subtract), (ops.mul, np.multiply), (ops.div, np.divide)]


@on_each_device
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise(device, dtype):
    a, b = numbers(3, 5, dtype=dtype), numbers(5, dtype=dtype)
    with Stream(device):
        for ours, theirs in UNARY:
            x = warpmill.array(a)
            check(ours(x), theirs(a))
            assert ours(x, out=x) is x
            check(x, theirs(a))
        for ours, theirs in BINARY:
            x, y = warpmill.array(a), warpmill.array(b)
            check(ours(y, x), theirs(b, a))
            check(ours(x, y, out=x), theirs(a, b))
        x, y = warpmill.array(a), warpmill.array(b)
        check(ops.select(ops.floor(x), y, -1), np.where(a >= 1, b, -1))
        check(ops.axpy(2, y, x, out=x), 2 * b + a)
        check(ops.fill(x, 4), np.full((3, 5), 4))


def test_any_shapes_and_strides_give_numpys_answer_or_an_error():
    base = numbers(4, 4, 8)
    cube = [base[:2, :2, :2].copy(), base[:2, :2, :2], base[:2, :1, :2], base[:1, :2, :1]]
    square = [base[0, :2, :2], base[0, :2, :2].T, base[0, :2, :1], base[0, :1, :2].copy()]
    line = [base[0, 0, :2], base[0, 0, :4:2], base[0, 0, :1], base[0, 0, 0, ...], base[0, 0, :3]]
    odd = [np.broadcast_to(base[0, 0, :2], (2, 2)), base[0, 0, 1::-1], base[0, :0, :2]]
    answered = 0
    for a, b in itertools.product(cube + square + line + odd, repeat=2):
        try:
            result = ops.sub(a, b)
        except ValueError:
            continue
        assert_array_equal(result.numpy(), a - b, strict=True)
        answered += 1
    assert answered > 70


@on_each_device
def test_copies(device):
    a = numbers(3, 5)
    x = warpmill.array(a, device=device)
    for ours, theirs in [(x.T, a.T), (x[:, 1:3], a[:, 1:3]), (x[:, 2], a[:, 2])]:
        check(ops.copy(ours).reshape(theirs.size), theirs.ravel())
    assert_array_equal(ops.cast(x, "float64").numpy(), a.astype(np.float64), strict=True)
    assert_array_equal(ops.copy(x, out=np.zeros_like(a)), a)
    with pytest.raises(TypeError, match="only floats"):
        ops.cast(x, "int32")


@on_each_device
def test_random_numbers_are_the_cpus(device):
    for fill, mean in [(ops.fill_uniform, 4), (ops.fill_normal, 3)]:
        expected = fill(np.zeros(1000, np.float32), 3, 5, seed=1)
        assert_array_equal(
            fill(warpmill.zeros(1000, device=device), 3, 5, seed=1).numpy(), expected
        )
        assert abs(expected.mean() - mean) < 0.5
        assert (fill(np.zeros(1000, np.float32), 3, 5, seed=2) != expected).any()


@on_each_device
def test_reductions(device):
    a = numbers(3, 5)
    x = warpmill.array(a, device=device)
    for name, axis in itertools.product(["sum", "mean", "min", "max", "argmax"], [None, 0, -1]):
        check(getattr(ops, name)(x, axis), getattr(np, name)(a, axis))
    check(ops.sum(x[:, 1:], 1, keepdims=True), a[:, 1:].sum(1, keepdims=True))
    check(ops.norm(x), np.linalg.norm(a))
    check(ops.dot(x[0], x[1]), a[0] @ a[1])


@on_each_device
def test_products(device):
    a, b, bias = numbers(2, 3, 5), numbers(2, 5, 4), numbers(4)
    with Stream(device):
        x, y = warpmill.array(a), warpmill.array(b)
        check(ops.gemm(x, y), a @ b)
        check(ops.gemm(x, y[0]), a @ b[0])
        check(ops.gemm(x[0], y), a[0] @ b)
        check(ops.gemm(y[0].T, x[1].T), b[0].T @ a[1].T)
        check(ops.gemm(x[0, :, 1:], y[1, :4, :3]), a[0, :, 1:] @ b[1, :4, :3])
        check(ops.gemm(y[0].T, x[0, 0], bias=warpmill.array(bias)), b[0].T @ a[0, 0] + bias)
        out = ops.fill(warpmill.zeros((3, 4)), 1)
        options = {"bias": warpmill.array(bias), "activation": "sigmoid", "out": out}
        ops.gemm(x[0], y[0], alpha=0.5, beta=-4, **options)
        check(out, 1 / (1 + np.exp(4 - 0.5 * a[0] @ b[0] - bias)))


@on_each_device
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_rows_by_index(device, dtype):
    a, indices = numbers(3, 5), np.array([2, 0, 2], dtype)
    with Stream(device):
        table, at = warpmill.array(a), warpmill.array(indices)
        check(ops.gather_rows(table, at), a[indices])
        ops.scatter_add_rows(warpmill.array(a), at, table)
        np.add.at(a, indices, a.copy())
        check(table, a)
        with pytest.raises(ValueError, match="index"):
            ops.gather_rows(table, warpmill.array([-1], dtype)).numpy()


def test_refusals_write_nothing():
    a = numbers(4, 4)
    before, flat = a.copy(), a.ravel()
    misaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
    for error, words, call in [
        (ValueError, "overlap", lambda: ops.exp(flat[:8], out=flat[1:9])),
        (ValueError, "overlap", lambda: ops.sub(1, a, out=a)),
        (ValueError, "overlap", lambda: ops.gemm(a, a, out=a)),
        (ValueError, "overlap", lambda: ops.copy(a.T, out=a)),
        (ValueError, "overlap", lambda: ops.add(a, a[0], out=a)),
        (ValueError, "contiguous", lambda: ops.exp(before.T, out=a)),
        (ValueError, "multiple of 4", lambda: ops.exp(misaligned)),
        (ValueError, r"\(4, 4\) by \(3, 4\)", lambda: ops.gemm(before, before[:3], out=a)),
        (ValueError, "no activation 'swish'", lambda: ops.activate(a, "swish", out=a)),
        (ValueError, "host memory", lambda: ops.add(warpmill.zeros(4, device=CARD), a, out=a)),
        (TypeError, "`b` is float64", lambda: ops.add(a, np.ones(4), out=a)),
        (TypeError, "is int64", lambda: ops.sum(np.arange(3))),
        (TypeError, "`x` must be an array.*not list", lambda: ops.exp([1.0])),
    ]:
        with pytest.raises(error, match=words):
            call()
        assert_array_equal(a, before)


@on_each_device
def test_streams_wait_for_each_other(device):
    first, second = Stream(device), Stream(device)
    start = first.record()
    x = ops.fill(warpmill.zeros(100, stream=first), 2, stream=first)
    end = first.record()
    assert ops.sum(x, stream=second).item() == 200
    second.wait(end)
    end.synchronize()
    assert end.is_done() and end.since(start) >= 0


@on_each_device
def test_a_graph_runs_only_when_replayed(device):
    stream, x = Stream(device), warpmill.zeros(3, device=device)
    graph = stream.capture(lambda: ops.scale(2, ops.add(x, 1), out=x))
    check(x, [0, 0, 0])
    graph.replay()
    graph.replay()
    check(x, [6, 6, 6])
    with pytest.raises(ZeroDivisionError):
        stream.capture(lambda: [ops.fill(x, 0), 1 / 0])
    for refused in (stream.synchronize, x.numpy, graph.replay):
        with pytest.raises(RuntimeError, match="cannot be captured"):
            stream.capture(refused)
    check(ops.add(x, 1, stream=stream), [7, 7, 7])


def test_a_graph_keeps_numpys_arrays():
    out = np.zeros(1000)
    graph = Stream("cpu").capture(lambda: ops.add(out, np.ones(1000), out=out))
    for _ in range(2):
        np.full(1000, 9.0)
        graph.replay()
    assert (out == 2).all()


def test_numpys_scalars_are_numbers():
    x = numbers(3)
    check(ops.sub(np.int64(1), ops.div(x, x.max())), 1 - x / x.max())
