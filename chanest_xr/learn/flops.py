"""Counts a network's floating-point operations (FLOPs) by running it."""

from collections.abc import Sequence
from math import log2, prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from chanest_xr.learn.modules import CPU, copy_of, seeded

_FFT_FLOPS = {"_fft_c2c": 5, "_fft_r2c": 2.5, "_fft_c2r": 2.5}
"""Times N·log2(N)."""
_DOT_PRODUCTS = {"dot": 0, "vdot": 0, "mv": 0, "addmv": 1}
"""The argument that has an entry for each product."""
# Operations that cost about as much as reading their tensors are left out, as is usual. Torch tags most of them.
_LIGHT_TAGS = {"pointwise", "core", "reduction", "nondeterministic_seeded", "inplace_view"}
_LIGHT_WORDS = (
    *("norm", "pool", "softmax", "pad", "upsample", "index", "scatter", "fill", "like", "new_", "copy", "shuffle"),
    *("view", "split", "stack", "roll", "complex", "polar", "conj", "diag", "tri", "zero", "repeat", "im2col"),
    *("relu", "elu", "glu", "hard", "mish", "sigmoid", "softplus", "std", "var", "median", "max", "min", "sum", "mean"),
)
_COSTLY_WORDS = ("dist", "linalg", "linear", "solve", "attention", "rnn")
"""Of operations that the tags or the words above would take for light ones."""


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: list[float | None] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.counts.append(_flops_of(func, args, kwargs or {}, result))
        return result


def _flops_of(operation: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> float | None:
    name = operation.overloadpacket.__name__
    if name in _FFT_FLOPS:
        shape = result.shape if name == "_fft_c2r" else args[0].shape
        return _FFT_FLOPS[name] * prod(shape) * log2(prod(shape[dim] for dim in args[1]))
    if name == "mkldnn_rnn_layer":
        sequences, from_input, from_state = args[:3]
        return 2 * prod(sequences.shape[:-1]) * (from_input.numel() + from_state.numel())
    real_products = 4 if isinstance(result, Tensor) and result.is_complex() else 1
    if name in _DOT_PRODUCTS:
        return real_products * 2 * args[_DOT_PRODUCTS[name]].numel()
    if formula := flop_registry.get(operation.overloadpacket):
        return real_products * formula(*args, **kwargs, out_val=result)
    return 0 if _is_light(operation, args) else None


def _is_light(operation: Any, args: Sequence[Any]) -> bool:
    name = operation.overloadpacket.__name__
    if operation.namespace != "aten":
        return False
    if any(word in name for word in _COSTLY_WORDS) and not name.startswith(("upsample", "linalg_vector_norm")):
        return False
    makes_a_tensor = not any(isinstance(each, Tensor) for each in torch.utils._pytree.tree_leaves(args))
    is_tagged = any(tag.name in _LIGHT_TAGS for tag in operation.tags)
    return makes_a_tensor or is_tagged or operation.is_view or any(word in name for word in _LIGHT_WORDS)


def count_flops(network: nn.Module, arguments: Sequence[Any]) -> int | None:
    """Return the FLOPs of matrix products, convolutions, attention, recurrent layers and FFTs, for arguments on a CPU.

    A multiply-add is two, and a complex one eight. With an operation of unknown cost, such as a solver, it is None.
    """
    network = copy_of(network).cpu()
    fused = torch.backends.mha.get_fastpath_enabled()
    # The counter cannot see into fused attention.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with seeded(CPU, 0), torch.no_grad(), sdpa_kernel(SDPBackend.MATH), _Counter() as counter:
            network(*arguments)
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    return None if None in counter.counts else round(sum(counter.counts))
