"""Random caches and decodes against PyTorch in FP64, held to the manual's formats and accuracy."""

import blackwellsparsek as bsk
import torch
from conftest import relative_error
from random_cases import Dice, e2m1_values, quotient, random_cases, same_bits

FP8 = torch.float8_e4m3fn
ALIGNED = ["contiguous", "aligned padding"]
TOLERANCES = {torch.bfloat16: 5e-3, torch.float16: 1e-3}


def fp8_tokens(kv):
    """The bytes that FlashMLA and vLLM write for these."""
    groups = kv[..., :512].float().unflatten(-1, (4, 128))
    scales = (
        quotient(groups.abs().amax(-1), 448).clamp(min=1e-4).double().log2().ceil().exp2().float()
    )
    parts = (groups / scales[..., None]).to(FP8).flatten(-2), scales, kv[..., 512:].bfloat16()
    return torch.cat([part.contiguous().view(torch.uint8) for part in parts], -1)


def stored_values(tokens):
    if tokens.shape[-1] == 576:
        return tokens.double()
    if tokens.shape[-1] == 656:
        codes, scales, rope = (part.contiguous() for part in tokens.split([512, 16, 128], -1))
        scales = scales.view(torch.float32).double().repeat_interleave(128, -1)
        return torch.cat(
            [codes.view(FP8).double() * scales, rope.view(torch.bfloat16).double()], -1
        )
    codes, rope, scales = tokens.split([256, 64, 32], -1)
    scales = scales.view(FP8).double().unflatten(-1, (4, 8)).mT.flatten(-2)
    return torch.cat(
        [e2m1_values(codes) * scales.repeat_interleave(16, -1), rope.view(FP8).double()], -1
    )


def stored_cache(kv, width, page_size):
    """Pages that hold these tokens in order, and what the tokens then stand for."""
    dtype = kv.dtype if width == 576 else torch.uint8
    cache = kv.new_zeros((len(kv) // page_size, page_size, width), dtype=dtype)
    bsk.mla_append(kv, torch.arange(len(kv), device=kv.device), cache)
    return cache, stored_values(cache.flatten(0, 1))


def halves(dice, vectors, name, may_split=True):
    """The arguments that give these whole, or as the latent part and RoPE."""
    if not may_split or dice.chance(0.6):
        return {name: dice.laid_out(vectors, ALIGNED)}
    latent, rope = (dice.laid_out(part, ALIGNED) for part in vectors.split([512, 64], -1))
    return {name: latent, f"{name}_rope": rope}


@random_cases(on_cpu=30, on_gpu=300)
def test_append_then_decode(device, seed):
    dice = Dice(seed)
    most_batch, longest, most_heads = (40, 5000, 128) if device == "cuda" else (4, 150, 20)
    half, width = dice.choice(list(TOLERANCES)), dice.choice([576, 576, 656, 352])
    page_size, tokens = (
        dice.choice([1, 16, 32, 48, 64, 64, 256]),
        dice.choice([1, 1, 2, dice.randint(1, 8)]),
    )
    lengths = [dice.length(longest)]
    lengths += [
        dice.choice([0, 1, *[dice.length(longest)] * 6]) for _ in range(dice.length(most_batch) - 1)
    ]

    pages = [-(-length // page_size) for length in lengths]
    owned = torch.randperm(sum(pages) + 2, dtype=torch.int32)[: sum(pages)].split(pages)
    page_table = torch.nn.utils.rnn.pad_sequence(owned, batch_first=True, padding_value=-1)
    places = (page_table[..., None] * page_size + torch.arange(page_size)).flatten(1)
    slots = torch.cat([row[:length] for row, length in zip(places, lengths, strict=True)]).to(
        device
    )

    kv = (torch.randn(len(slots), 576, device=device) * dice.choice([0.01, 1, 1])).to(half)
    unused = (
        torch.tensor(torch.nan, dtype=half)
        if width == 576
        else torch.tensor(0xFF, dtype=torch.uint8)
    )
    cache = halves(
        dice, unused.to(device).expand(sum(pages) + 2, page_size, width), "cache", width == 576
    )
    whole = list(cache.values())
    if width == 656 and dice.chance(0.5):
        cache["cache"] = cache["cache"].view(FP8)
    bsk.mla_append(
        slots=slots.to(dice.choice([torch.int32, torch.int64])), **halves(dice, kv, "kv"), **cache
    )
    written = torch.cat(whole, -1).flatten(0, 1)[slots]
    stored = stored_values(written)
    if width == 352:
        assert relative_error(stored, kv) < 0.15
    else:
        assert same_bits(written, kv if width == 576 else fp8_tokens(kv))

    q = torch.randn(len(lengths), tokens, dice.length(most_heads), 576, device=device).to(half)
    arguments = (
        {
            "page_table": dice.laid_out(page_table.to(device)),
            "lengths": dice.laid_out(torch.tensor(lengths, dtype=torch.int32, device=device)),
            "scale": dice.choice([576**-0.5, 0.13523378]),
            "causal": dice.chance(0.7),
        }
        | halves(dice, q, "q")
        | cache
    )
    out, lse = bsk.mla_decode(**arguments)
    assert all(map(same_bits, bsk.mla_decode(**arguments), (out, lse)))

    exact, exact_lse = [], []
    for queries, keys in zip(q.double(), stored.split(lengths), strict=True):
        seen = len(keys) - torch.arange(tokens, device=device).flip(0) * arguments["causal"]
        hidden = torch.arange(len(keys), device=device) >= seen[:, None, None]
        logits = (queries @ keys.T * arguments["scale"]).masked_fill(hidden, -torch.inf)
        exact.append(logits.softmax(-1).nan_to_num() @ keys[:, :512])
        exact_lse.append(logits.logsumexp(-1).T)
    assert relative_error(out, torch.stack(exact)) <= TOLERANCES[half]
    torch.testing.assert_close(lse.double(), torch.stack(exact_lse), atol=1e-3, rtol=1e-5)
