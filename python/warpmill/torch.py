"""warpmill's networks as PyTorch modules. Importing this imports PyTorch."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from warpmill import _native, nn
from warpmill._layers import to_nodes
from warpmill._native import Device, Stream

__all__ = ["Network"]

# Whether the running backward pass has `retain_graph`. PyTorch has no public way to ask.
_retains_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


class Network(torch.nn.Module):
    """A network of `warpmill.nn` layers as a module, for float32 tensors on the CPU or CUDA.

    It maps `(..., inputs)` to `(..., outputs)`. Its parameters are ordinary ones, with the names
    and shapes that they have in a model file: "0.weight", "0.bias", "2.weight" and so on. PyTorch's
    seed decides their first values and the dropout. `init` and `precision` are as for
    `warpmill.nn.Network`.

    Gradients reach the parameters and the input. A second derivative is a `RuntimeError`.

    An id that is out of range, or a NaN coordinate, is a `ValueError`. On a card, a network with a
    table waits for each forward pass to find out. Without `check_input` it does not, and such a
    row's features are zeros.
    """

    def __init__(
        self,
        inputs: int,
        layers: Iterable[nn.Layer],
        *,
        init: str = "lecun",
        precision: str = "f32",
        check_input: bool = True,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        self.inputs, self.layers, self.precision = inputs, tuple(layers), precision
        first = nn.Network(
            inputs, self.layers, init=init, seed=_draw_seed(), precision=precision, device="cpu"
        )
        self.outputs, self.check_input = first.outputs, check_input
        self._has_table = any(isinstance(it, nn.HashGrid | nn.Embedding) for it in self.layers)
        self._has_dropout = any(node.get("dropout") for node in to_nodes(self.layers))
        self._names: dict[str, list[str]] = {}
        for key, values in first.state_dict().items():
            node, name = key.split(".")
            if not hasattr(self, node):
                self.add_module(node, _Parameters())
            parameter = torch.nn.Parameter(torch.tensor(values, device=device))
            getattr(self, node).register_parameter(name, parameter)
            self._names.setdefault(node, []).append(name)
        self._kernels: dict[tuple[Any, ...], _native.Functional] = {}

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        precision: str = "f32",
        device: torch.device | str | None = None,
    ) -> Network:
        """The network in a model file, without the preprocessing that the file may have."""
        stored = nn.Network.load(path, device="cpu")
        module = cls(stored.inputs, stored.layers, init="zeros", precision=precision, device=device)
        module.load_state_dict({key: torch.tensor(it) for key, it in stored.state_dict().items()})
        return module

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file, for the command line, Rust or C."""
        stored = nn.Network(self.inputs, self.layers, init="zeros", device="cpu")
        keys = [f"{node}.{name}" for node, names in self._names.items() for name in names]
        pairs = zip(keys, self._tensors(), strict=True)
        stored.load_state_dict({key: it.detach().cpu() for key, it in pairs})
        stored.save(path)

    def forward(self, x: Tensor) -> Tensor:
        """The output for `x`, on PyTorch's current stream."""
        if torch.compiler.is_compiling():
            # Not a decorator, which would import the compiler for everyone.
            return torch.compiler.disable(Network._run)(self, x)
        return self._run(x)

    def extra_repr(self) -> str:
        return "\n".join([f"inputs={self.inputs}", *map(repr, self.layers)])

    def _run(self, x: Tensor) -> Tensor:
        if _is_tracing():
            # A trace would hold the empty output, and not the kernels that fill it.
            raise RuntimeError("warpmill.torch.Network cannot be traced")
        if not isinstance(x, Tensor):
            raise TypeError(f"the input must be a torch.Tensor, not {type(x).__name__}")
        parameters = self._tensors()
        if x.dtype in (torch.float16, torch.bfloat16) and _is_autocast(x.device):
            x = x.float()
        for tensor in (x, *parameters):
            if tensor.dtype != torch.float32:
                what = "the input" if tensor is x else "a parameter"
                raise TypeError(f"{what} is {tensor.dtype}, but the network takes torch.float32")
            if tensor.device != x.device:
                raise RuntimeError(f"the input is on {x.device}, the network on {tensor.device}")
        drops = self.training and self._has_dropout
        kernels, seed = self._kernels_for(x.device, drops), _draw_seed() if drops else 0
        if torch.is_grad_enabled() and any(it.requires_grad for it in (x, *parameters)):
            out = _Passes.apply(kernels, seed, self.outputs, x, *parameters)
        elif any(_has_tangent(it) for it in (x, *parameters)):
            raise RuntimeError("warpmill.torch.Network has no forward-mode derivative")
        else:
            out, _ = _forward(kernels, seed if drops else None, self.outputs, x, parameters)
        if x.is_cuda and self._has_table and self.check_input:
            _current_stream(x.device).synchronize()
        return out

    def _tensors(self) -> list[Tensor]:
        return [it for node, names in self._names.items() for it in getattr(self, node)(names)]

    def _kernels_for(self, device: torch.device, drops: bool) -> _native.Functional:
        key = device, drops, self.precision
        if key not in self._kernels:
            nodes = [node if drops else node | {"dropout": 0} for node in to_nodes(self.layers)]
            stream = _current_stream(device)
            self._kernels[key] = _native.Functional(self.inputs, nodes, self.precision, stream)
        return self._kernels[key]

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        # They keep memory on the device that the module may be leaving.
        self._kernels = {}
        return super()._apply(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_kernels": {}}


class _Parameters(torch.nn.Module):
    """One layer's. It is called for them, since pruning and `spectral_norm` set them in a hook."""

    def forward(self, names: list[str]) -> list[Tensor]:
        # By attribute, which follows parametrizations and `torch.func.functional_call`.
        return [getattr(self, name) for name in names]


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kernels: _native.Functional, seed: int, outputs: int, *tensors: Tensor
    ) -> Tensor:
        out, ctx.tape = _forward(kernels, seed, outputs, tensors[0], tensors[1:])
        ctx.save_for_backward(*tensors)
        return out

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> Any:
        # This raises if one was changed in place, or if an earlier pass has freed the graph.
        tensors, (output_gradient,) = ctx.saved_tensors, output_gradients
        if output_gradient._is_zerotensor():
            # The gradient of `torch.sgn`, for one, has no memory.
            output_gradient = output_gradient.clone()
        pairs = zip(tensors, ctx.needs_input_grad[3:], strict=True)
        gradients = [it.new_empty(it.shape) if is_needed else None for it, is_needed in pairs]
        to_input, *others = (None if it is None else _capsule(it) for it in gradients)
        stream = _current_stream(output_gradient.device)
        parameters = [_capsule(it) for it in tensors[1:]]
        ctx.tape.backward(parameters, _capsule(output_gradient), to_input, others, stream)
        if not _retains_graph():
            # A loss that is kept for logging must not keep the activations.
            ctx.tape = None
        if torch.is_grad_enabled():
            sources = output_gradient, *tensors
            gradients = [None if it is None else _Final.apply(it, *sources) for it in gradients]
        return None, None, None, *gradients


class _Final(torch.autograd.Function):
    """Ties a gradient to all that it depends on, so that differentiating it cannot give zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise RuntimeError("warpmill.torch.Network has no second derivative")


def _forward(
    kernels: _native.Functional,
    seed: int | None,
    outputs: int,
    x: Tensor,
    parameters: Iterable[Tensor],
) -> tuple[Tensor, _native.Tape]:
    out = x.new_empty((*x.shape[:-1], outputs))
    capsules, stream = [_capsule(it) for it in parameters], _current_stream(x.device)
    return out, kernels.forward(_capsule(x), capsules, _capsule(out), seed, stream)


def _capsule(tensor: Tensor) -> Any:
    """With no exchange of streams, since the work is queued on the tensor's own."""
    return to_dlpack(tensor.detach().resolve_neg().contiguous())


def _draw_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def _is_tracing() -> bool:
    """Whether `make_fx` is, or `torch.jit.trace`, which later versions lack."""
    has_proxies = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    return has_proxies or getattr(torch.jit, "is_tracing", bool)()


def _has_tangent(tensor: Tensor) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _is_autocast(device: torch.device) -> bool:
    return torch.is_autocast_enabled(device.type)


def _current_stream(device: torch.device) -> Stream:
    if device.type == "cpu":
        return _cpu_stream(torch.get_num_threads(), os.getpid())
    if device.type != "cuda" or torch.version.hip:
        raise RuntimeError(f"warpmill runs on the CPU and on NVIDIA's cards, not on {device}")
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError("warpmill.torch.Network cannot be captured in PyTorch's CUDA graphs")
    return Stream.wrap(torch.cuda.current_stream(device), device)


@functools.cache
def _cpu_stream(threads: int, process: int) -> Stream:
    """One for each `process`, since a child of `fork` lacks its parent's threads."""
    shared = _native.openmp_stream(torch._C.__file__, threads)
    return shared or Stream(Device("cpu", threads))
