"""What the tests of whole models share."""

import blackwellsparsek as bsk
import torch
import transformers
from conftest import HAS_GPU, ask, relative_error

DEVICE = "cuda" if HAS_GPU else "cpu"  # the daemon's
TOKENS = torch.tensor([[3, 9, 4, 11, 7]])
SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def tiny(model_type, auto=transformers.AutoModelForCausalLM, dtype=torch.float16, **settings):
    """Its gains and biases are random too, so that a test sees one that is wrong or stale."""
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = auto.from_config(config, dtype=dtype).eval().requires_grad_(False)
    for vector in (own for own in model.parameters() if own.dim() == 1):
        vector += 0.1 * torch.randn_like(vector)
    return model


def llama(**settings):
    return tiny("llama", **{"tie_word_embeddings": True, "attention_bias": True} | settings)


def opened(plain, name, **options):
    bsk.publish_model(plain, name, **options)
    return bsk.open_model(name)


@torch.no_grad()
def logits(model):
    tokens = TOKENS.to(model.device)
    more = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return model(tokens, **more)[0].cpu()


def assert_agrees(model, plain):
    assert relative_error(logits(model), logits(plain)) < 4e-3


def assert_same_state(model, plain):
    got, expected = model.state_dict(), plain.state_dict()
    assert list(got) == list(expected)
    for key, tensor in expected.items():
        assert type(got[key]) is torch.Tensor
        assert torch.equal(got[key].cpu(), tensor.cpu()), key


def versions_of(name):
    return [row for row in ask("models")["models"] if row["name"] == name]


def listed(model):
    name, version, *_ = bsk.sharing(model)
    return next(row for row in versions_of(name) if row["version"] == version)
