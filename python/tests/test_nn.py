"""Networks, losses and optimizers."""

import copy
import pickle

import numpy as np
import pytest
import warpmill
from backends import CARD, on_each_device
from numpy.testing import assert_allclose, assert_array_equal
from warpmill import Stream, nn

LAYERS = (
    nn.HashGrid(range(0, 2), levels=2, table_size=64, base_resolution=3, growth=1.7),
    nn.Frequency(range(1, 2), 2),
    nn.Identity(range(0, 1)),
    nn.Embedding(2, 4, 3),
    nn.Scale(),
    nn.Dense(6, "gelu", dropout=0.1),
    nn.Residual([nn.LayerNorm(), nn.Residual([nn.Dense(6, bias=False)])], activation="relu"),
    nn.Dense(2),
)
X = np.array([[0.1, 0.9, 0], [0.5, 0.2, 3], [0.7, 0.4, 1]], np.float32)
Y = np.array([[1, 0], [0, 2], [1, 1]], np.float32)


def small(**options):
    return nn.Network(3, [nn.Dense(8, "tanh"), nn.Dense(2)], **options)


def assert_same(ours, theirs):
    for name, values in ours.state_dict().items():
        assert_allclose(values, theirs.state_dict()[name], atol=1e-6)


@on_each_device
def test_a_layer_and_its_gradients_are_numpys(device):
    with Stream(device):
        network, to_input = nn.Network(3, [nn.Dense(2)]), warpmill.zeros((3, 3))
        weight, bias = X[:2], Y[1]
        network.load_state_dict({"0.weight": weight, "0.bias": bias})
        assert_allclose(network.forward(warpmill.array(X)).numpy(), X @ weight.T + bias, 1e-6)
        network.backward(warpmill.array(Y), input_gradient=to_input)
        network.backward(warpmill.array(Y), accumulate=True)
    assert_allclose(to_input.numpy(), Y @ weight, 1e-6)
    assert_allclose(network.gradients()["0.weight"], 2 * Y.T @ X, 1e-6)


@on_each_device
def test_a_captured_step_learns(device):
    with Stream(device) as stream:
        network, adam, scorer = small(), nn.Adam(0.1), nn.Scorer("cross-entropy")
        x, y = warpmill.array(X), warpmill.array([0, 1, 0], "int32")
        step = stream.capture(lambda: adam.train_step(network, scorer, x, y, sample=8))
    for _ in range(15):
        step.replay()
    scorer.take()
    scorer.add(network.predict(x), y)
    loss, accuracy = scorer.take()
    assert loss < 0.1 and accuracy == 1
    before, adam.lr = copy.deepcopy(network), 0
    step.replay()
    assert_same(network, before)


@on_each_device
def test_the_three_kinds_of_step_agree(device):
    with Stream(device):
        x, y, weights = map(warpmill.array, (X, Y, X[0]))
        networks, scorer, sgd = [small() for _ in range(3)], nn.Scorer("huber"), nn.SGD(0.1)
        sgd.train_step(networks[0], scorer, x, y, weights=weights)
        gradients = [scorer.gradient(it.forward(x), y, weights=weights) for it in networks[1:]]
        sgd.backward_step(networks[1], gradients[0])
        networks[2].backward(gradients[1])
        sgd.step(networks[2])
    assert networks[0].state_dict()["2.bias"].all()
    assert_same(networks[0], networks[1])
    assert_same(networks[0], networks[2])


def test_copies_and_files(tmp_path):
    network, path = nn.Network(3, LAYERS, seed=3, device="cpu"), tmp_path / "model.safetensors"
    network.save(path)
    expected = network.predict(X).numpy()
    loaded = nn.Network.load(path, device="cpu")
    for other in (loaded, pickle.loads(pickle.dumps(network)), network.to(CARD).to("cpu")):
        assert other.layers == LAYERS
        assert_array_equal(other.predict(X).numpy(), expected)
    assert b"warpmill._" not in pickle.dumps(network)
    other = nn.Network(3, LAYERS, device="cpu")
    other.blend_from(network)
    assert_same(other, network)
    with pytest.raises(FileNotFoundError):
        nn.Network.load(tmp_path / "absent")
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match="model.safetensors"):
        nn.Network.load(path)


def test_training_resumes_with_frozen_parameters(tmp_path):
    network, scorer, adam = small(device="cpu"), nn.Scorer("mse"), nn.AdamW(0.1)
    network.configure("0.weight", frozen=True)
    adam.train_step(network, scorer, X, Y)
    adam.save_state(network, tmp_path / "adam")
    resumed, again = copy.deepcopy(network), nn.AdamW(0.1)
    again.load_state(resumed, tmp_path / "adam")
    adam.train_step(network, scorer, X[:2], Y[:2])
    again.train_step(resumed, scorer, X[:2], Y[:2])
    assert_same(resumed, network)
    assert_array_equal(resumed.state_dict()["0.weight"], small().state_dict()["0.weight"])


def test_refusals():
    network, adam, classes = small(device="cpu"), nn.Adam(), nn.Scorer("cross-entropy")
    for error, words, call in [
        (ValueError, r"\(3, 2\), but must be \(..., 3\)", lambda: network.predict(Y)),
        (TypeError, "`x` is float64", lambda: network.predict(X.astype(float))),
        (ValueError, "contiguous", lambda: network.predict(X.T)),
        (ValueError, "call `forward` first", lambda: network.backward(Y)),
        (ValueError, "`y` has shape", lambda: adam.train_step(network, nn.Scorer("mse"), X, Y.T)),
        (TypeError, "int32", lambda: adam.train_step(network, classes, X, np.arange(3))),
        (ValueError, "does not fit", lambda: network.load_state_dict({"0.weight": X})),
        (ValueError, "stream is on sim", lambda: network.predict(X, stream=Stream(CARD))),
        (ValueError, "itself", lambda: network.blend_from(network)),
        (ValueError, "dense", lambda: nn.Network(3, [nn.Scale()])),
        (TypeError, "not a layer", lambda: nn.Network(3, [64])),
        (ValueError, "Dense cannot have outputs=-1", lambda: nn.Network(3, [nn.Dense(-1)])),
        (TypeError, "activation=4", lambda: nn.Network(3, [nn.Dense(3, 4)])),
        (MemoryError, "memory", lambda: nn.Network(2**24, [nn.Dense(2**24)])),
        (ValueError, "row 0", lambda: nn.Network(3, LAYERS, device="cpu").predict(X + 9)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert_same(network, small())
