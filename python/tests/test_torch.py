"""`warpmill.torch.Network` against the same network in plain PyTorch."""

import copy
import math
import pickle
import sys

import numpy as np
import pytest
import warpmill
from backends import CARD
from warpmill import _native, nn, ops
from warpmill._layers import to_nodes

torch = pytest.importorskip("torch")
F, Network = torch.nn.functional, warpmill.torch.Network

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])

GRID = nn.HashGrid(range(0, 2), levels=3, table_size=64, base_resolution=3)
ENCODINGS = [GRID, nn.Frequency(range(0, 1), 2), nn.Embedding(2, 4, 3)]
NETWORKS = {
    "narrow": [nn.Dense(32, "relu"), nn.Dense(16, "tanh", bias=False), nn.Dense(1)],
    "field": [*ENCODINGS, nn.Dense(64, "relu"), nn.Dense(64, "relu"), nn.Dense(3)],
    "wide": [
        nn.Scale(),
        nn.Dense(70, "gelu"),
        nn.Residual([nn.LayerNorm(), nn.Dense(130, "silu"), nn.Dense(70)]),
        nn.Dense(2, "sigmoid"),
    ],
}


def interpolate(x, table, grid):
    levels, first = [], 0
    for level in range(grid.levels):
        cells = int(grid.base_resolution * grid.growth**level)
        size, cell = min((cells + 1) ** 2, grid.table_size), (x * cells).floor()
        features, (u, v) = 0, (x * cells - cell).T
        for right, down in [(0, 0), (1, 0), (0, 1), (1, 1)]:
            i, j = cell[:, 0].long() + right, cell[:, 1].long() + down
            is_dense = size == (cells + 1) ** 2
            entry = i + j * (cells + 1) if is_dense else (i ^ j * 2_654_435_761) % size
            weight = (u if right else 1 - u) * (v if down else 1 - v)
            features = features + weight[:, None] * table[first + entry]
        levels.append(features)
        first += size
    return torch.cat(levels, 1)


def plain(layers, parameters, x):
    """The network in PyTorch's own operations."""
    values, encoded = [x], []
    for index, node in enumerate(to_nodes(layers)):
        weight, bias = (parameters.get(f"{2 * index}.{name}") for name in ("weight", "bias"))
        h = values[-1]
        match node["kind"]:
            case "HashGrid":
                encoded.append(interpolate(x[:, :2], weight, GRID))
            case "Frequency":
                angles = [2**k * math.pi * x[:, :1] for k in range(node["frequencies"])]
                encoded += [wave(it) for it in angles for wave in (torch.sin, torch.cos)]
            case "Embedding":
                encoded.append(weight[x[:, 2].long()])
            case "Dense":
                h = F.linear(h, weight, bias)
            case "LayerNorm":
                h = F.layer_norm(h, h.shape[1:], weight, bias)
            case "Scale":
                h = h * weight
            case "Residual":
                h = h + values[node["skip"]]
        name = node.get("activation")
        values.append(getattr(F, name, lambda h: h)(h) if name else torch.cat(encoded, 1))
    return values[-1]


def make(name="field", device="cpu", rows=37):
    torch.manual_seed(0)
    network = Network(3, NETWORKS[name])
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    x = torch.cat([torch.rand(rows, 2), torch.randint(4, (rows, 1))], 1)
    return network.to(device), x.to(device).requires_grad_()


def twin(network):
    """Its parameters in float64."""
    return {key: it.detach().double().requires_grad_() for key, it in network.named_parameters()}


def assert_close(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        scale = float(other.detach().abs().max()) if other.numel() else 0
        torch.testing.assert_close(one.double(), other.double(), rtol=1e-4, atol=2e-5 * scale)


@on_each_device
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("rows", [0, 1, 1500])
def test_outputs_and_gradients(device, name, rows):
    network, x = make(name, device, rows)
    parameters = twin(network)
    ours, theirs = network(x), plain(network.layers, parameters, x.double())
    with torch.no_grad():
        assert_close([ours, network(x)], [theirs, theirs])
    weights = torch.randn_like(ours)
    assert_close(
        torch.autograd.grad(ours, [x, *network.parameters()], weights),
        torch.autograd.grad(theirs, [x, *parameters.values()], weights.double()),
    )


@on_each_device
@pytest.mark.parametrize("name", NETWORKS)
def test_an_optimizer_trains_it_through_several_forward_passes(device, name):
    network, x = make(name, device)
    parameters, x = twin(network), x.detach()
    for model, tensors in [
        (network, network.parameters()),
        (lambda x: plain(network.layers, parameters, x.double()), parameters.values()),
    ]:
        sgd = torch.optim.SGD(tensors, 0.01, momentum=0.9)
        for _ in range(3):
            sgd.zero_grad()
            (model(x[:9]).square().mean() + model(x[::2]).sum() / 30).backward()
            sgd.step()
    assert_close(network.parameters(), parameters.values())


@on_each_device
def test_parameters_of_the_callers_choice(device):
    network, x = make(device=device)
    own = dict(network.named_parameters())
    # They start one element into their memory, so no table is aligned.
    other = {key: F.pad(2 * it.flatten(), (1, 0))[1:].view(it.shape) for key, it in own.items()}
    for _ in range(2):
        ours = network(x) * torch.func.functional_call(network, other, x)
        theirs = plain(network.layers, own, x) * plain(network.layers, other, x)
        tensors = list(own.values())
        assert_close(
            *(torch.autograd.grad(it.sum(), tensors, retain_graph=True) for it in (ours, theirs))
        )


def test_frozen_parameters_and_a_retained_graph():
    network, x = make()
    expected = torch.autograd.grad(network(x).sum(), list(network.parameters()))
    for frozen in range(len(expected)):
        for index, parameter in enumerate(network.parameters()):
            parameter.requires_grad_(index != frozen).grad = None
        loss = network(x.detach()).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        for index, parameter in enumerate(network.parameters()):
            if index == frozen:
                assert parameter.grad is None
            else:
                assert_close([parameter.grad], [2 * expected[index]])
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@on_each_device
def test_dropout_follows_the_mode_and_the_seed(device):
    network = Network(4, [nn.Dense(4, bias=False, dropout=0.5)], device=device)
    network.load_state_dict({"0.weight": torch.eye(4)})
    x = torch.ones(50, 4, device=device, requires_grad=True)
    torch.manual_seed(1)
    first, second = network(x), network(x)
    assert set(first.flatten().tolist()) == {0, 2} and not first.equal(second)
    assert torch.autograd.grad(first.sum(), x)[0].equal(first)
    with torch.no_grad():
        torch.manual_seed(1)
        assert network(x).equal(first)
    assert network.eval()(x).equal(x) and torch.autograd.grad(network(x).sum(), x)[0].equal(x)


def test_a_change_in_place_is_detected():
    network, x = make()
    for tensor in (x, *network.parameters()):
        loss = network(x).sum()
        with torch.no_grad():
            tensor.mul_(1)
        with pytest.raises(RuntimeError, match="inplace operation"):
            loss.backward()
    network(x).relu_().sum().backward()
    assert x.grad.any()


def test_a_table_may_move_before_the_backward_pass():
    network, x = make()
    expected, loss = torch.autograd.grad(network(x).sum(), x), network(x).sum()
    # As sharded training does.
    for parameter in network.parameters():
        values, storage = parameter.detach().clone(), parameter.untyped_storage()
        parameter.data.fill_(math.nan)
        storage.resize_(2 * storage.nbytes())
        parameter.data.copy_(values)
    assert_close(torch.autograd.grad(loss, x), expected)


@on_each_device
def test_an_id_out_of_range_is_an_error(device):
    network, x = make(device=device)
    with pytest.raises(ValueError, match="row"):
        network(x + 4)
    assert network(x).isfinite().all()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares them")
def test_pytorchs_threads_give_the_same_bits():
    network, x = make(rows=3000)
    assert _native.openmp_stream(torch._C.__file__, 2) is not None
    before, gradients = torch.get_num_threads(), []
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        gradients.append(torch.autograd.grad(network(x), list(network.parameters()), x))
    assert all(map(torch.equal, gradients[0], gradients[1]))


def test_a_second_derivative_is_an_error():
    network, x = make("narrow")
    (slope,) = torch.autograd.grad(network(x).sum(), x, create_graph=True)
    for differentiate in [
        lambda: (slope.square().sum() + network(x).sum()).backward(),
        lambda: torch.autograd.grad(slope.sum(), x, allow_unused=True),
        lambda: torch.autograd.functional.hessian(lambda row: network(row).sum(), x[0]),
    ]:
        with pytest.raises(RuntimeError, match="no second derivative"):
            differentiate()
    with torch.no_grad(), torch.autograd.forward_ad.dual_level():
        with pytest.raises(RuntimeError, match="forward-mode"):
            network(torch.autograd.forward_ad.make_dual(x, x))


def test_tracing_is_an_error():
    from torch.fx.experimental.proxy_tensor import make_fx

    network, x = make()
    with torch.no_grad(), pytest.raises(RuntimeError, match="cannot be traced"):
        make_fx(network)(x)
    if hasattr(torch.jit, "trace"):
        with torch.no_grad(), pytest.raises(RuntimeError, match="cannot be traced"):
            torch.jit.trace(network, x)


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_compiled_model_runs_it_as_it_is():
    network, x = make()
    model = torch.nn.Sequential(network, torch.nn.Tanh())
    outputs = torch.compile(model, backend="aot_eager")(x), model(x)
    assert_close(*([it, *torch.autograd.grad(it.sum(), x)] for it in outputs))


def test_a_pruned_weight_follows_its_original():
    from torch.nn.utils import prune

    network, x = make("narrow")
    expected, layer = copy.deepcopy(network), network.get_submodule("0")
    prune.random_unstructured(layer, "weight", 0.5)
    layer.weight_orig.data *= 2
    expected.get_parameter("0.weight").data *= 2 * layer.weight_mask
    assert network(x).equal(expected(x))


def test_a_gradient_that_has_no_memory():
    network, x = make()
    assert not torch.autograd.grad(network(x).sgn().sum(), x)[0].any()


def test_copies_and_files(tmp_path):
    network, x = make()
    expected, path = network(x), tmp_path / "model.safetensors"
    network.save(path)
    fresh = Network(3, network.layers)
    fresh.load_state_dict(network.state_dict())
    copies = [
        fresh,
        copy.deepcopy(network),
        pickle.loads(pickle.dumps(network)),
        Network.load(path),
    ]
    torch.nn.init.zeros_(next(network.parameters()))
    assert not network(x).equal(expected) and all(it(x).equal(expected) for it in copies)
    stored = nn.Network.load(path, device="cpu")
    assert_close([torch.from_dlpack(stored.predict(x.detach()))], [expected])


def test_shapes_and_types():
    network, x = make(rows=6)
    assert network(x.view(2, 3, 3)).equal(network(x).view(2, 3, 3))
    with torch.autocast("cpu"):
        assert network(x.bfloat16()).equal(network(x.bfloat16().float()))
    with pytest.raises(ValueError, match=r"must be \(..., 3\)"):
        network(x.T)
    with pytest.raises(TypeError, match="not ndarray"):
        network(x.detach().numpy())
    with pytest.raises(TypeError, match="input is torch.float64"):
        network(x.double())
    with pytest.raises(TypeError, match="parameter is torch.float64"):
        network.double()(x)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_passes_on_a_simulated_card(name):
    network, x = make(name, rows=5)
    tensors, y = [x, *network.parameters()], network(x)
    with warpmill.Stream.wrap(warpmill.Stream(CARD)) as stream:
        there = [warpmill.array(it.detach()) for it in tensors]
        gradients = [ops.fill(warpmill.zeros(it.shape), np.nan) for it in tensors]
        out, kernels = (
            warpmill.zeros(y.shape),
            _native.Functional(3, to_nodes(network.layers), "f32", stream),
        )
        tape = kernels.forward(there[0], there[1:], out, 0, stream)
        tape.backward(there[1:], out, gradients[0], gradients[1:], stream)
    ours = [torch.tensor(it.numpy()) for it in (out, *gradients)]
    assert_close(ours, [y, *torch.autograd.grad(y, tensors, y)])


@on_each_device
def test_tensors_are_shared_both_ways(device):
    tensor = torch.ones(3, 4, device=device)
    array = warpmill.from_dlpack(tensor[:, 1:])
    assert ops.scale(2, array, out=array) is array and tensor.sum() == 21
    with pytest.raises(ValueError, match="resolve_neg"):
        ops.sum(torch.tensor([1j], device=device).conj().imag)
    assert torch.from_dlpack(array).data_ptr() == tensor[:, 1:].data_ptr()
    assert ops.gemm(tensor, tensor.T, out=torch.empty(3, 3, device=device)).equal(tensor @ tensor.T)


@needs_cuda
def test_work_follows_pytorchs_cuda_stream():
    network, x = make(device="cuda")
    expected = network(x)
    slope, late = torch.autograd.grad(expected.sum(), x), torch.zeros_like(x)
    torch.cuda.synchronize()
    for call in (network, lambda x: network(torch.from_dlpack(ops.copy(x)))):
        with torch.cuda.stream(torch.cuda.Stream()):
            late.zero_()
            # Work that did not wait for this would see the zeros.
            torch.cuda._sleep(200_000_000)
            assert call(late.copy_(x.detach())).equal(expected)
            assert_close(torch.autograd.grad(network(x).sum(), x), slope)
