"""What the random comparisons share: seeds, and tensors in every layout that users have."""

import random

import pytest
import torch
from conftest import HAS_GPU, needs_gpu

LAYOUTS = ("contiguous", "offset", "padded", "aligned padding", "transposed", "strided")
ROW_LAYOUTS = LAYOUTS[:4]  # with the last axis contiguous


def random_cases(on_cpu, on_gpu):
    """Gives a test a `device` and a `seed`, which its name then shows, and a random mode."""
    cases = [("cpu", seed) for seed in range(on_cpu)]
    cases += [pytest.param("cuda", s, marks=needs_gpu) for s in range(on_gpu if HAS_GPU else 1)]
    parametrize = pytest.mark.parametrize(("device", "seed"), cases)
    return lambda test: pytest.mark.usefixtures("random_mode")(parametrize(test))


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(seed)

    def chance(self, share):
        return self.random() < share

    def length(self, most):
        """Small ones are as likely as large, and many lie on or beside a tile's edge."""
        length = int(most ** self.uniform(0.15, 1))
        if self.chance(0.5):
            unit = self.choice([8, 16, 64, 128])
            length = -(-length // unit) * unit + self.choice([-1, 0, 0, 0, 1])
        return min(length, most)

    def laid_out(self, tensor, layouts=LAYOUTS):
        """The same values, among bytes that are NaN in every float type."""
        layout = self.choice(layouts)
        if layout == "transposed" and tensor.dim() > 1:
            return self.laid_out(tensor.mT, ROW_LAYOUTS).mT
        *rows, width = tensor.shape
        start = self.randint(1, 9) if layout == "offset" else 0
        step = self.randint(2, 3) if layout == "strided" else 1
        padding = {"padded": self.randint(1, 9), "aligned padding": 16 - width % 16}.get(layout, 0)
        shape = torch.Size([*rows, width * step + padding])
        size = (start + shape.numel()) * tensor.element_size()
        memory = torch.full((size,), 0xFF, dtype=torch.uint8, device=tensor.device)
        view = memory.view(tensor.dtype)[start:].view(shape)[..., : width * step : step]
        return view.copy_(tensor)


def same_bits(a, b):
    return a.shape == b.shape and torch.equal(
        *(t.flatten().contiguous().view(torch.uint8) for t in (a, b))
    )


def quotient(a, b):
    """Rounded once. PyTorch multiplies by the reciprocal of a plain number."""
    return a / torch.as_tensor(b, dtype=a.dtype).expand_as(a).to(a.device)


def e2m1_values(codes):
    """Of bytes that hold two codes each, the even one in the low nibble."""
    magnitudes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    table = torch.tensor(magnitudes + [-m for m in magnitudes], device=codes.device).double()
    return table[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()]
