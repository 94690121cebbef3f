"""A decoder with the shape of Llama 3 8B and random weights, on bsk or on plain PyTorch."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import blackwellsparsek as bsk
import torch
from torch.nn import functional

EPSILON = 1e-5


class Shape(NamedTuple):
    layers: int = 32
    heads: int = 32
    kv_heads: int = 8
    head_width: int = 128
    hidden: int = 14336
    vocabulary: int = 128256
    context: int = 512

    @property
    def width(self) -> int:
        return self.heads * self.head_width

    def matrices(self) -> Iterator[tuple[str, list[int], int]]:
        """Each weight's name, the rows of its parts, and its columns."""
        kv = self.kv_heads * self.head_width
        for layer in range(self.layers):
            yield f"{layer}.qkv", [self.width, kv, kv], self.width
            yield f"{layer}.out", [self.width], self.width
            yield f"{layer}.gate_up", [self.hidden, self.hidden], self.width
            yield f"{layer}.down", [self.width], self.hidden
        yield "head", [self.vocabulary], self.width


SMALL = Shape(2, 4, 2, 16, 96, 256, 32)


def random_matrix(
    seed: int, rows: int, cols: int, sparse: bool, device: str, dtype: torch.dtype = torch.bfloat16
) -> torch.Tensor:
    """The same in every process. With `sparse`, the larger of each pair is kept, so it is 2:4."""
    generator = torch.Generator(device).manual_seed(seed)
    matrix = torch.randn(rows, cols, generator=generator, device=device, dtype=dtype)
    if sparse:
        even, odd = matrix[:, 0::2], matrix[:, 1::2]
        keeps_even = even.abs() >= odd.abs()
        even *= keeps_even
        odd *= ~keeps_even
    return matrix.mul_(cols**-0.5)


class Plain:
    """What the decoder needs of bsk, in PyTorch. A weight is a function."""

    chain = contextlib.nullcontext

    def rms_norm(self, x: torch.Tensor, gain: torch.Tensor, epsilon: float) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[-1:], gain, epsilon)

    def linear(
        self,
        x: torch.Tensor,
        weight: Callable[[torch.Tensor], torch.Tensor],
        add_to: torch.Tensor | None = None,
        **_: bool,
    ) -> torch.Tensor:
        return weight(x) if add_to is None else add_to.add_(weight(x))

    def gated_linear(
        self, x: torch.Tensor, weight: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        gate, up = weight(x).chunk(2, dim=-1)
        return functional.silu(gate) * up


class Decoder:
    """Has its own embeddings, attention and KV cache. A graph can replay its step()."""

    def __init__(
        self,
        shape: Shape,
        weights: dict[str, Any],
        batch: int,
        device: str,
        dtype: torch.dtype,
    ) -> None:
        self.shape, self.weights = shape, weights
        self.operations: Any = bsk if isinstance(weights["head"], bsk.Weight) else Plain()
        self.embeddings = random_matrix(-1, shape.vocabulary, shape.width, False, device)
        self.embeddings *= shape.width**0.5
        self.gains = (1 + random_matrix(-2, 2 * shape.layers + 1, shape.width, False, device)).to(
            dtype
        )
        self.caches = self.gains.new_zeros(
            shape.layers, 2, batch, shape.kv_heads, shape.context, shape.head_width
        )
        self.places = torch.arange(shape.context, device=device)
        angles = self.places[:, None] * 500000 ** (
            -torch.arange(0, shape.head_width, 2, device=device) / shape.head_width
        )
        self.cosines = torch.cat([angles.cos(), angles.cos()], dim=1).to(dtype)
        self.sines = torch.cat([-angles.sin(), angles.sin()], dim=1).to(dtype)
        self.tokens = torch.zeros(batch, dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.logits = self.gains.new_zeros(batch, shape.vocabulary)

    def attend(
        self,
        layer: int,
        qkv: torch.Tensor,
        cos: torch.Tensor,
        sin: torch.Tensor,
        mask: torch.Tensor,
    ) -> torch.Tensor:
        shape, batch = self.shape, len(qkv)
        qk, v = qkv.unflatten(1, (-1, 1, shape.head_width)).tensor_split([-shape.kv_heads], dim=1)
        q, k = torch.addcmul(qk * cos, qk.roll(shape.head_width // 2, -1), sin).tensor_split(
            [shape.heads], dim=1
        )
        keys, values = self.caches[layer]
        keys.index_copy_(2, self.position, k)
        values.index_copy_(2, self.position, v)
        by_kv_head = q.reshape(batch, shape.kv_heads, -1, shape.head_width).contiguous()
        return functional.scaled_dot_product_attention(by_kv_head, keys, values, mask).reshape(
            batch, -1
        )

    def step(self) -> None:
        """Feeds `tokens`, and replaces them with the likeliest next ones."""
        ops, weights, gains = self.operations, self.weights, self.gains
        cos, sin = self.cosines[self.position], self.sines[self.position]
        mask = torch.where(self.places[None] <= self.position, 0, -torch.inf).to(gains.dtype)
        state = self.embeddings[self.tokens].to(gains.dtype)
        with ops.chain():
            projected = ops.linear(
                ops.rms_norm(state, gains[0], EPSILON), weights["0.qkv"], starts_step=True
            )
        for layer in range(self.shape.layers):
            attended = self.attend(layer, projected, cos, sin, mask)
            with ops.chain():
                ops.linear(attended, weights[f"{layer}.out"], add_to=state)
                normed = ops.rms_norm(state, gains[2 * layer + 1], EPSILON)
                hidden = ops.gated_linear(normed, weights[f"{layer}.gate_up"])
                ops.linear(hidden, weights[f"{layer}.down"], add_to=state)
                normed = ops.rms_norm(state, gains[2 * layer + 2], EPSILON)
                projected = ops.linear(normed, weights.get(f"{layer + 1}.qkv", weights["head"]))
        self.logits.copy_(projected)
        self.tokens.copy_(projected.argmax(dim=1))
        self.position.add_(1).remainder_(self.shape.context)
