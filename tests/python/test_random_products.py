"""Random products against PyTorch in FP64, held to the manual's accuracy and its equal bits."""

import functools
from typing import NamedTuple

import blackwellsparsek as bsk
import pytest
import torch
import torch.nn.functional as F
from conftest import HAS_GPU, needs_gpu, pruned, relative_error
from random_cases import (
    LAYOUTS,
    ROW_LAYOUTS,
    Dice,
    e2m1_values,
    quotient,
    random_cases,
    same_bits,
)

pytestmark = pytest.mark.filterwarnings("ignore:prune=True")

FP8, INT8 = torch.float8_e4m3fn, torch.int8
HALVES = [torch.float16, torch.bfloat16]
FLOATS = [*HALVES, torch.float32]
ACTIVATIONS = {
    None: lambda sums: sums,
    "relu": F.relu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}
STEEPEST = 1.13  # slope of any of those
FEW_TOKENS = 128


class Operand(NamedTuple):
    weight: object  # as bsk takes it
    exact: torch.Tensor  # the values that it stands for
    half: torch.dtype
    codes: torch.dtype | None = None  # that x is quantised to
    group: int | None = None  # the columns of x that share a scale, if not all


def quantised(values, dtype, group=None):
    """The values of the codes and scales that docs/formats.md gives for these."""
    limit = 448 if dtype == FP8 else 127
    parts = []
    for part in values.float().split(group or values.shape[-1], -1):
        scale = quotient(part.abs().amax(-1, keepdim=True), limit).clamp(min=2**-126)
        codes = (part / scale).to(FP8) if dtype == FP8 else (part / scale).round()
        parts.append(codes.double() * scale.double())
    return torch.cat(parts, -1)


def spread(scales, rows, cols, shape):
    return (
        scales.double()
        .repeat_interleave(rows, 0)
        .repeat_interleave(cols, 1)[: shape[0], : shape[1]]
    )


def nvfp4_operand(dice, features, depth, half, device):
    codes = torch.randint(256, (features, -(-depth // 2)), dtype=torch.uint8, device=device)
    values = e2m1_values(codes)
    blocks = (4 * torch.randn(features, -(-values.shape[1] // 16), device=device)).exp2()
    blocks = blocks.clamp(max=448).to(FP8)
    scales = (torch.rand(dice.choice([1, features]), 1, device=device) + 0.1) / 4096
    weight = bsk.Weight(dice.laid_out(codes), dtype="nvfp4", scales=scales, block_scales=blocks)
    return Operand(weight, values * spread(blocks, 1, 16, values.shape) * scales.double(), half)


def mxfp4_operand(dice, features, depth, half, device):
    codes = torch.randint(256, (features, -(-depth // 2)), dtype=torch.uint8, device=device)
    values = e2m1_values(codes)
    blocks = torch.randint(112, 124, (features, -(-values.shape[1] // 32)), device=device)
    weight = bsk.Weight(dice.laid_out(codes), dtype="mxfp4", block_scales=blocks.byte())
    return Operand(weight, values * spread((blocks - 127.0).exp2(), 1, 32, values.shape), half)


def scaled_by_groups(steps, scales, group, half):
    """Unless a group is a whole row, each element is rounded to x's type, in the row's own unit."""
    if group == -1:
        return steps * scales.double()
    unit = 2.0**-10  # a power of two, as the row's is, that keeps every element normal in FP16
    return (steps * spread(scales, 1, group, steps.shape) / unit).to(half).double() * unit


def random_scales(dice, shape, device):
    """F16 and BF16 both hold them."""
    scales = ((torch.rand(shape, device=device) + 0.1) / 256).bfloat16()
    return scales.to(dice.choice(FLOATS[1:]))


def integer_operand(dice, features, depth, half, device):
    """Codes of INT4, which may be 2:4, or of int8a16."""
    bits, group = dice.choice([4, 4, 8]), dice.choice([32, 64, 128, -1])
    sparse, has_zero_points = bits == 4 and dice.chance(0.4), dice.chance(0.5)
    depth += -depth % (4 if sparse else 8 // bits)
    size = depth if group == -1 else group
    scales = random_scales(dice, (features, -(-depth // size)), device)
    points = torch.randint(2**bits, scales.shape, device=device)
    points = points if has_zero_points else torch.full_like(points, 2 ** (bits - 1))
    zeros = spread(points, 1, size, (features, depth))
    steps = torch.randint(2**bits, (features, depth), device=device) - zeros
    steps = pruned(steps) if sparse else steps
    codes = (steps + zeros).byte()
    weight = bsk.Weight(
        dice.laid_out(codes[:, ::2] | codes[:, 1::2] << 4 if bits == 4 else codes),
        dtype="int4" if bits == 4 else "int8a16",
        group_size=group,
        block_scales=dice.laid_out(scales),
        zero_points=has_zero_points and dice.laid_out(points.byte()),
        two_of_four=sparse,
    )
    return Operand(weight, scaled_by_groups(steps, scales, group, half), half)


def fp8a16_operand(dice, features, depth, half, device):
    codes = (100 * torch.randn(features, depth, device=device)).clamp(-448, 448).to(FP8)
    if dice.chance(0.5):
        scales = random_scales(dice, (features, 1), device).float()
        weight = bsk.Weight(dice.laid_out(codes), dtype="fp8a16", scales=scales)
        return Operand(weight, codes.double() * scales.double(), half)
    blocks = random_scales(dice, (-(-features // 128), -(-depth // 128)), device).float()
    weight = bsk.Weight(dice.laid_out(codes), dtype="fp8a16", block_scales=blocks)
    scales = blocks.repeat_interleave(128, 0)[:features]
    return Operand(weight, scaled_by_groups(codes.double(), scales, 128, half), half)


def grouped_blocks_operand(dice, features, depth, half, device):
    """Blocks that the daemon quantises. Each group spans all the codes, so none is rounded."""
    rows, cols = dice.choice([(16, 32), (64, 64), (128, 128)])
    shape = (-(-features // rows) * rows, -(-depth // cols) * cols)
    prune, zero_points = dice.chance(0.4), dice.chance(0.5)
    steps = torch.randint(-7, 8, shape, device=device).double()
    steps[:, ::32], steps[:, 1::32] = -8, 7
    kept = torch.rand(shape[0] // rows, shape[1] // cols, device=device) < dice.choice([0.1, 0.6])
    kept[0, 0] = True
    scales = torch.randint(-9, -4, (shape[0], shape[1] // 32), device=device).float().exp2()
    matrix = steps * spread(scales, 1, 32, shape) * spread(kept, rows, cols, shape)
    given = matrix.to(half).to_sparse_bsr((rows, cols))
    weight = bsk.Weight(given, dtype="int4", group_size=32, zero_points=zero_points, prune=prune)
    return Operand(weight, pruned(matrix) if prune else matrix, half)


def block_fp8_operand(dice, features, depth, half, device):
    codes = (100 * torch.randn(features, depth, device=device)).clamp(-448, 448).to(FP8)
    blocks = (torch.rand(-(-features // 128), -(-depth // 128), device=device) + 0.1) / 1024
    weight = bsk.Weight(dice.laid_out(codes), block_scales=blocks)
    return Operand(weight, codes.double() * spread(blocks, 128, 128, codes.shape), half, FP8, 128)


def tensor_operand(dice, features, depth, half, device):
    matrix = torch.randn(features, depth, device=device).to(half)
    return Operand(dice.laid_out(matrix), matrix.double(), half)


def packed_operand(dice, features, depth, half, device):
    """Dense, blocks or scattered; perhaps 2:4; and in 16 bits, or quantised by the daemon."""
    block = dice.choice([None, None, (1, 1), (4, 8), (16, 16), (32, 32), (64, 16), (128, 128)])
    rows, cols = block or (1, 1)
    prune, codes = dice.chance(0.25), dice.choice([None, None, FP8, INT8])
    unit = max(cols, 4 if prune else 1)
    shape = (-(-features // rows) * rows, -(-depth // unit) * unit)
    matrix = torch.randn(shape, device=device).to(half)
    if block:
        density = dice.choice([0.02, 0.1] if rows == 1 else [0.05, 0.2, 0.5, 0.9])
        kept = torch.rand(shape[0] // rows, shape[1] // cols, device=device) < density
        kept[0, 0] = True
        matrix *= spread(kept, rows, cols, shape).to(half)
        given = matrix.to_sparse_csr() if rows == 1 else matrix.to_sparse_bsr(block)
    else:
        given = dice.laid_out(matrix)
    matrix = pruned(matrix) if prune else matrix
    exact = quantised(matrix, codes) if codes else matrix.double()
    return Operand(bsk.Weight(given, dtype=codes, prune=prune), exact, half, codes)


OPERAND_SHARES = {
    packed_operand: 6,
    tensor_operand: 2,
    nvfp4_operand: 1,
    block_fp8_operand: 1,
    integer_operand: 3,
    mxfp4_operand: 0.7,
    fp8a16_operand: 0.7,
    grouped_blocks_operand: 0.7,
}


def random_problem(dice, device):
    """A weight, an x for it, and the values that x has once it is quantised."""
    side, most_tokens = (4500, 2500) if device == "cuda" else (400, 300)
    make = dice.choices(list(OPERAND_SHARES), list(OPERAND_SHARES.values()))[0]
    features, depth = dice.length(side), dice.length(side)
    if features < 200 and dice.chance(0.2):  # so deep that its sums are split
        depth = 8 * dice.randint(side // 8, side // 2)
    w = make(dice, features, depth, dice.choice(HALVES), device)
    tokens = dice.choice(
        [
            1,
            dice.length(FEW_TOKENS),
            dice.length(most_tokens),
            dice.randint(FEW_TOKENS, most_tokens),
        ]
    )
    x = (torch.randn(tokens, w.exact.shape[1], device=device) * dice.choice([0.01, 1])).to(w.half)
    return w, x, quantised(x, w.codes, w.group) if w.codes else x.double()


def sums_and_error(w, x, *addends):
    """The exact sums, and how far docs/operations.md lets bsk's be from them."""
    addends = [addend.double() for addend in addends if addend is not None]
    share = 2**-9 if w.codes == FP8 and HAS_GPU else 2**-19
    products = share * (x.abs() @ w.exact.abs().T)
    return x @ w.exact.T + sum(addends), products + 2**-19 * sum(a.abs() for a in addends)


def assert_rounded_once(got, exact, error):
    kind = torch.finfo(got.dtype)
    allowed = error + kind.eps / 2 * (exact.abs() + error + kind.tiny)
    assert got.shape == exact.shape
    overflows = got.isinf() & (got == (exact + exact.sign() * error).to(got.dtype))
    worst = float(((got.double() - exact).abs() / allowed).masked_fill(overflows, 0).max())
    assert worst <= 1, f"an element is off by {worst:.3g} times what is allowed"


def random_bias(dice, w):
    dtype = dice.choice([None, None, w.half, w.half, dice.choice(FLOATS)])
    layouts = LAYOUTS if dice.chance(0.3) else ["contiguous"]
    return dtype and dice.laid_out(torch.randn_like(w.exact[:, 0]).to(dtype), layouts)


def gaps_of(view):
    """The bytes of its storage that are not its own, with zeros for those that are."""
    copy = torch.empty(0, dtype=view.dtype, device=view.device).set_(view.untyped_storage()).clone()
    copy.as_strided(view.shape, view.stride(), view.storage_offset()).zero_()
    return copy


@random_cases(on_cpu=250, on_gpu=2000)
def test_linear(device, seed):
    dice = Dice(seed)
    w, x, exact_x = random_problem(dice, device)
    bias, activation = random_bias(dice, w), dice.choice([None, None, None, *ACTIVATIONS])
    dtype = dice.choice([w.half, w.half, dice.choice(FLOATS)])
    residual = (
        torch.randn(len(x), len(w.exact), device=device).to(dtype) if dice.chance(0.25) else None
    )
    layouts = dice.choice([LAYOUTS, ["contiguous"]])

    def run(dice, tokens):
        own = dice.laid_out(x[tokens], layouts)
        if residual is None:
            return bsk.linear(own, w.weight, bias, activation=activation, out_dtype=dtype)
        y = dice.laid_out(residual[tokens])
        gaps = gaps_of(y)
        bsk.linear(own, w.weight, bias, activation=activation, add_to=y)
        assert same_bits(gaps_of(y), gaps)
        return y

    y = run(Dice(seed), slice(None))
    sums, error = sums_and_error(w, exact_x, bias, residual)
    assert_rounded_once(y, ACTIVATIONS[activation](sums), error * (STEEPEST if activation else 1))
    assert same_bits(run(Dice(seed), slice(None)), y)
    if isinstance(w.weight, bsk.Weight) and len(x) <= FEW_TOKENS:
        first = dice.randrange(len(x))
        for tokens in slice(first, first + 1), slice(first, dice.randint(first + 1, len(x))):
            assert same_bits(run(dice, tokens), y[tokens])


@needs_gpu
@pytest.mark.usefixtures("random_mode")
@pytest.mark.parametrize("seed", range(60))
def test_tiles_of_every_width(seed):
    """The rule widens a tile only if the narrower one would need a second wave."""
    dice = Dice(seed)
    groups = torch.cuda.get_device_properties(0).multi_processor_count // dice.choice([1, 1, 2])
    make = dice.choices(list(OPERAND_SHARES), list(OPERAND_SHARES.values()))[0]
    w = make(dice, 128 * groups - dice.choice([0, 8, 3]), 512, dice.choice(HALVES), "cuda")
    for most in 96, 128, 160, 192, 256, 320, 384:
        x = torch.randn(most - dice.randrange(31), w.exact.shape[1], device="cuda").to(w.half)
        bias = random_bias(dice, w)
        exact_x = quantised(x, w.codes, w.group) if w.codes else x.double()
        assert_rounded_once(bsk.linear(x, w.weight, bias), *sums_and_error(w, exact_x, bias))


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("direct", [False, True])
def test_fast_accumulation_loosens_only_many_tokens_on_hopper(prune, direct, device):
    features, depth = (16896, 4096) if device == "cuda" else (64, 256)
    matrix = torch.randn(features, depth, device=device)
    matrix = (pruned(matrix) if prune else matrix).to(FP8)
    weight = bsk.Weight(matrix, two_of_four=prune, direct=direct and (device == "cuda") == HAS_GPU)
    hopper = device == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    for tokens in FEW_TOKENS, 160, 192, 256, 512:
        x = torch.randn(tokens, depth, device=device).to(FP8)
        exact = x.double() @ matrix.double().T
        usual, fast = (bsk.linear(x, weight, fast_accumulation=flag) for flag in (False, True))
        assert relative_error(fast, exact) < 2e-3
        if hopper and tokens > FEW_TOKENS:
            assert 2 * relative_error(usual, exact) < relative_error(fast, exact)
        elif device == "cuda" or not HAS_GPU:
            assert same_bits(fast, usual)


@pytest.mark.parametrize(
    ("features", "depth", "tokens", "packed"),
    [(20, 888, 80, False), (1536, 2024, 392, True)],
)
def test_a_bias_costs_no_second_rounding(features, depth, tokens, packed, device):
    """cuBLASLt would round these twice. The bias is as large as the sums, so that it shows."""
    matrix, x = (torch.randn(n, depth, device=device).bfloat16() for n in (features, tokens))
    bias = (torch.randn(features, device=device) * depth**0.5).bfloat16()
    w = Operand(bsk.Weight(matrix) if packed else matrix, matrix.double(), x.dtype)
    y = bsk.linear(F.pad(x, (0, 3))[:, :depth] if packed else x, w.weight, bias)
    assert_rounded_once(y, *sums_and_error(w, x.double(), bias))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("features", "depth", "tokens"), [(24, 11528, 4), (128, 11528, 13), (40, 14792, 38)]
)
def test_the_last_columns_of_a_deep_product_count(features, depth, tokens, dtype, device):
    """cuBLASLt would split these depths, and drop their last 8 columns."""
    matrix, x = (torch.randn(n, depth, device=device).bfloat16() for n in (features, tokens))
    w = Operand(matrix, matrix.double(), x.dtype)
    assert_rounded_once(bsk.linear(x, matrix, out_dtype=dtype), *sums_and_error(w, x.double()))


def test_a_lone_token_is_aligned_differently_but_has_the_same_bits(device):
    weight = bsk.Weight(torch.randn(256, 300, device=device).bfloat16(), dtype=FP8)
    x = torch.randn(8, 300, device=device).bfloat16()
    alone, together = (bsk.linear(x[:n], weight, out_dtype=torch.float32) for n in (1, 8))
    assert same_bits(alone, together[:1])


@random_cases(on_cpu=60, on_gpu=400)
def test_sparse_mm(device, seed):
    dice = Dice(seed)
    w, x, exact_x = random_problem(dice, device)
    batch = next(n for n in (dice.randint(1, 5), 1) if len(x) % n == 0)
    b = x.T if batch == 1 else x.unflatten(0, (batch, -1)).mT
    c = bsk.sparse_mm(w.weight, dice.laid_out(b))
    assert_rounded_once(c.mT.reshape(len(x), -1), *sums_and_error(w, exact_x))
    if isinstance(w.weight, bsk.Weight) and len(x) <= FEW_TOKENS:
        assert same_bits(c.mT.reshape(len(x), -1), bsk.linear(x, w.weight))


@random_cases(on_cpu=30, on_gpu=200)
def test_gated_linear(device, seed):
    dice = Dice(seed)
    w, x, exact_x = random_problem(dice, device)
    while len(w.exact) % 2:
        w, x, exact_x = random_problem(dice, device)
    bias, activation = random_bias(dice, w), dice.choice(["relu", "gelu_tanh", "silu"])
    y = bsk.gated_linear(dice.laid_out(x), w.weight, bias, activation=activation)
    sums, errors = sums_and_error(w, exact_x, bias)
    (gate, up), (gate_error, up_error) = sums.chunk(2, 1), errors.chunk(2, 1)
    gate = ACTIVATIONS[activation](gate)
    error = STEEPEST * gate_error * (up.abs() + up_error) + gate.abs() * up_error
    assert_rounded_once(y, gate * up, error)


@random_cases(on_cpu=20, on_gpu=100)
def test_rms_norm(device, seed):
    dice = Dice(seed)
    width, epsilon = dice.length(9000), dice.choice([1e-6, 1e-5, 0.1])
    x = (torch.randn(dice.length(300), width, device=device) * dice.choice([0.01, 1, 300])).to(
        dice.choice(FLOATS)
    )
    gain = torch.randn(width, device=device).to(dice.choice(FLOATS))
    y = bsk.rms_norm(dice.laid_out(x), dice.laid_out(gain), epsilon)
    exact = F.rms_norm(x.double(), (width,), gain.double(), epsilon)
    assert_rounded_once(y, exact, 2**-19 * exact.abs())
    assert same_bits(bsk.rms_norm(dice.laid_out(x[-1:], ROW_LAYOUTS), gain, epsilon), y[-1:])
