"""8-bit linear layers: on x86 CPUs, two to ten times as fast as bfloat16, in half the memory."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

ROWS = 256  # rows of weights rounded at a time, to avoid a float32 copy of a whole layer
BLOCK = 64  # features that are rotated together


def cpu_has(feature: str) -> bool:
    """Tell whether the CPU has a feature, or say no if torch is too old to know."""
    return hasattr(torch.cpu, "get_capabilities") and bool(
        torch.cpu.get_capabilities().get(feature)
    )


def hadamard(size: int) -> Tensor:
    """A rotation that spreads each of `size` features, a power of two, evenly over all of them."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1, 1], [1, -1]]) / math.sqrt(2), hadamard(size // 2))


class Int8Linear(nn.Module):  # type: ignore[misc]
    """Torch's int8 product, with each token scaled by itself, whatever else is in the batch.

    The stock layer shares one activation scale among all tokens. A few tokens are a thousand
    times larger than the rest, so the others round to nothing and tool calls come out broken.
    A few features of each token dwarf the others too. Rotating inputs and weights alike evens
    them out before they are rounded, and leaves the product as it was.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach()
        self.rotation = hadamard(math.gcd(layer.in_features, BLOCK))
        rounded, scales = torch.empty_like(weight, dtype=torch.int8), torch.empty(len(weight))
        for at in range(0, len(weight), ROWS):
            rows = self._rotate(weight[at : at + ROWS].float())
            scales[at : at + ROWS] = rows.abs().amax(dim=1).clamp(min=1e-8) / 127
            rounded[at : at + ROWS] = (rows / scales[at : at + ROWS, None]).round()
        zeros = torch.zeros(len(weight), dtype=torch.long)
        quantised = torch._make_per_channel_quantized_tensor(rounded, scales.double(), zeros, 0)
        self.packed = torch.ops.quantized.linear_prepack(quantised, None)
        self.offset = None if layer.bias is None else layer.bias.detach().float()
        # Without VNNI the sums have 16 bits, which inputs of eight bits would overflow.
        vnni = cpu_has("avx512_vnni")
        self.steps = 127 if vnni and torch.backends.cpu.get_cpu_capability() == "AVX512" else 63

    def _rotate(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, len(self.rotation)) @ self.rotation).view(x.shape)

    def forward(self, x: Tensor) -> Tensor:
        x = self._rotate(x)
        scale = x.abs().amax(dim=-1, keepdim=True).clamp(min=1e-8)
        product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        y: Tensor = product(x.div_(scale), 1 / self.steps, self.steps + 1, self.packed)
        return y.mul_(scale) if self.offset is None else y.mul_(scale) + self.offset


def quantise(model: nn.Module) -> None:
    """Replace each linear layer, freeing it as the next is read."""

    def convert(name: str) -> None:
        layer = model.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        model.set_submodule(name, Int8Linear(layer))

    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(2) as pool:
        list(pool.map(convert, names))  # torch deprecates these operators, so its version is capped
    # The embeddings are a tenth of the model and only looked up, so they stay at 16 bits.
    for layer in model.modules():
        if isinstance(layer, nn.Embedding):
            layer.register_forward_hook(lambda _, __, rows: rows.float())
        elif not any(layer.children()):
            layer.float()
