import blackwellsparsek as bsk
import pytest
import torch
from conftest import relative_error
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek

PAGE = 16


def slots_of(page_table, positions):
    return page_table.gather(1, positions // PAGE).long() * PAGE + positions % PAGE


@pytest.mark.parametrize(("width", "loss"), [(576, 5e-3), (656, 0.08), (352, 0.3)])
def test_append_then_decode(width, loss, device):
    lengths, scale = [40, 2, 17], 0.05
    kv, q = torch.randn(3, 48, 576).bfloat16(), torch.randn(3, 2, 5, 576).bfloat16()
    page_table = torch.randperm(9, dtype=torch.int32).view(3, 3)
    cache = torch.zeros(
        9, PAGE, 1, width, dtype=torch.bfloat16 if width == 576 else torch.uint8, device=device
    )
    bsk.mla_append(
        kv.to(device), slots_of(page_table, torch.arange(48).expand(3, -1)).to(device), cache
    )
    out, lse = bsk.mla_decode(
        q.to(device),
        cache,
        page_table.to(device),
        torch.tensor(lengths, dtype=torch.int32, device=device),
        scale=scale,
    )
    for sequence, length in enumerate(lengths):
        for token in range(2):
            seen = kv[sequence, : length - 1 + token].double()
            logits = q[sequence, token].double() @ seen.T * scale
            assert relative_error(out[sequence, token], logits.softmax(1) @ seen[:, :512]) < loss
            assert relative_error(lse[sequence, :, token], logits.logsumexp(1)) < loss


def test_the_whole_step_is_deepseeks_attention(device):
    batch, heads, steps = 2, 8, [5, 1, 1, 2, 8, 1, 1]
    yarn = {
        "rope_type": "yarn",
        "rope_theta": 1e4,
        "factor": 40.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "original_max_position_embeddings": 4096,
    }
    config = DeepseekV3Config(
        hidden_size=96,
        q_lora_rank=48,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        max_position_embeddings=163840,
        rope_parameters=yarn,
        attn_implementation="eager",
    )
    layer = deepseek.DeepseekV3Attention(config, 0).requires_grad_(False)
    layer.q_b_proj.weight *= 4  # so that attention is far from even
    total = sum(steps)
    hidden, positions = torch.randn(batch, total, 96), torch.arange(total).expand(batch, -1)
    cos, sin = deepseek.DeepseekV3RotaryEmbedding(config)(hidden, positions)
    theirs = layer(hidden, (cos, sin), torch.full((total, total), -torch.inf).triu(1)[None, None])[
        0
    ]

    q, q_rope = (
        layer.q_b_proj(layer.q_a_layernorm(layer.q_a_proj(hidden)))
        .unflatten(2, (heads, -1))
        .split([128, 64], -1)
    )
    latent, k_rope = layer.kv_a_proj_with_mqa(hidden).split([512, 64], -1)
    q_rope, k_rope = deepseek.apply_rotary_pos_emb_interleave(
        q_rope.transpose(1, 2), k_rope[:, None], cos, sin
    )
    kv = torch.cat([layer.kv_a_layernorm(latent), k_rope[:, 0]], -1)
    w_uk, w_uv = layer.kv_b_proj.weight.to(device).view(heads, 256, 512).split(128, 1)
    w_uk, w_uv = bsk.Weight(w_uk.mT), bsk.Weight(w_uv)

    page_table = torch.tensor([[3, 0], [1, 2]], dtype=torch.int32)
    cache = torch.full((4, PAGE, 576), torch.nan, dtype=torch.float16, device=device)
    end = 0
    for tokens in steps:
        new, end = slice(end, end + tokens), end + tokens
        operands = [
            part[:, new].to(device, torch.float16).contiguous()
            for part in (q, q_rope.transpose(1, 2), kv)
        ]
        lengths = torch.full((batch,), end, dtype=torch.int32, device=device)
        y = bsk.mla_step(
            *operands,
            slots_of(page_table, positions[:, new]).to(device),
            cache,
            page_table.to(device),
            lengths,
            w_uk,
            w_uv,
            layer.scaling,
        )
        assert relative_error(layer.o_proj(y.cpu().float().flatten(2)), theirs[:, new]) < 2e-3
