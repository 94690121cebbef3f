"""The calls of one decoding step of a transformers model, from the last ids to the next."""

import copy
import itertools
from typing import Any, NamedTuple

import torch

from .._embedding import _embedding
from .._gemm import _gemm, activation_code, gate, rms_norm
from .._gqa import gqa_decode, rope_append
from .._matrix import HALVES
from .._moe import _moe, moe_route
from .._structs import STARTS_STEP
from .._weight import Weight
from .experts import ACTIVATIONS
from .shared_tensor import SharedTensor

FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3", "Mixtral", "Qwen3Moe", "GraniteMoe")
PAGE_SIZE = 16

_STATIC_ROPES = ("default", "linear", "llama3", "yarn")
_GROWING_ROPES = ("dynamic", "longrope")  # whose frequencies depend on the sequence's length


def _refusal(cause: str) -> NotImplementedError:
    return NotImplementedError(f"bsk.Decoder cannot run {cause}; use the model's own generate()")


def check_model(model: Any) -> None:
    """Refuses anything that a Step would leave out."""
    kind = type(model)
    family = kind.__name__.removesuffix("ForCausalLM")
    if family not in FAMILIES or family == kind.__name__:
        raise _refusal(f"{kind.__name__}, but only the ForCausalLM of {', '.join(FAMILIES)}")
    known = (torch.nn.Linear, torch.nn.Embedding, torch.nn.ModuleList, *ACTIVATIONS)
    for path, module in model.named_modules():
        own = type(module)
        is_familys = own.__module__.startswith("transformers.") and own.__name__.startswith(family)
        if own not in known and not is_familys:
            raise _refusal(f"{own.__name__}, which the model has as {path or 'its class'}")
        hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
        if any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks):
            raise _refusal(f"the hooks of {path or 'the model'}")
    if (rope := model.model.rotary_emb.rope_type) not in _STATIC_ROPES + _GROWING_ROPES:
        raise _refusal(f"RoPE of type {rope!r}")
    if not isinstance(model.lm_head.weight, SharedTensor):
        raise TypeError("bsk.Decoder takes a model from bsk.from_pretrained() or bsk.open_model()")
    for path, parameter in model.named_parameters():
        if parameter.dim() == 3 and not isinstance(parameter, SharedTensor):
            raise _refusal(f"experts that are not shared, such as {path}")


def cache_dtype(model: Any) -> torch.dtype:
    """The type in which the model's layers take x."""
    weights = (
        own.source.layer.weight for own in model.parameters() if isinstance(own, SharedTensor)
    )
    types = (*(weight.dtype for weight in weights), model.dtype, torch.bfloat16)
    return next(dtype for dtype in types if isinstance(dtype, torch.dtype) and dtype in HALVES)


def rope_table(model: Any, length: int) -> torch.Tensor:
    """Each row as the model works it out when that token is the last."""
    rotary, positions = model.model.rotary_emb, torch.arange(length)[None]
    rotary = type(rotary)(copy.deepcopy(model.config))  # the model's own remembers its longest call
    calls = positions.split(1 if rotary.rope_type in _GROWING_ROPES else length, dim=1)
    rows = [[half[0].chunk(2, 1)[0] for half in rotary(torch.empty(0), each)] for each in calls]
    return torch.cat([torch.cat(cos_and_sin, dim=1) for cos_and_sin in rows])


class Sequences(NamedTuple):
    """What a step reads and changes."""

    ids: torch.Tensor  # [batch]: the last token of each. On the CPU, to be read with no launch
    lengths: torch.Tensor  # [batch], with that token
    page_table: torch.Tensor
    caches: torch.Tensor  # [layers, 2, pages, PAGE_SIZE, kv heads, channels]
    cos_sin: torch.Tensor  # in FP32


class Step:
    """The residual stays in FP32, and each layer adds to it in place."""

    def __init__(self, model: Any, sequences: Sequences) -> None:
        self._model, self._sequences = model, sequences
        self._dtype = sequences.caches.dtype
        self._multiplier = getattr(model.model.layers[0], "residual_multiplier", 1.0)
        self._starts_step = True

    def logits(self) -> torch.Tensor:
        body = self._model.model
        table = self._weight(body.embed_tokens.weight)
        _check_fusion(table, [body.embed_tokens])
        ids = self._sequences.ids
        residual = self._sequences.cos_sin.new_empty((len(ids), table.shape[1]))
        _embedding(ids, table._key, residual)
        scale = getattr(body, "embedding_multiplier", 1.0)  # which the first layer applies
        for layer, cache in zip(body.layers, self._sequences.caches, strict=True):
            attended = self._attend(
                layer.self_attn, self._norm(layer.input_layernorm, residual, scale), cache
            )
            self._linear([layer.self_attn.o_proj], attended, residual, self._multiplier, scale)
            scale = 1.0
            x = self._norm(layer.post_attention_layernorm, residual)
            block = layer.mlp if hasattr(layer, "mlp") else layer.block_sparse_moe
            (self._experts if hasattr(block, "experts") else self._mlp)(block, x, residual)
        is_scaled = hasattr(self._model, "logits_scaling")
        alpha = 1 / self._model.config.logits_scaling if is_scaled else 1.0
        return self._linear([self._model.lm_head], self._norm(body.norm, residual), None, alpha)

    def _weight(self, matrix: torch.Tensor) -> Weight:
        """A small embedding is each process's own, so it is packed for this step."""
        if isinstance(matrix, SharedTensor):
            return matrix.source.layer.weight
        return Weight(matrix.to(self._dtype), direct=False)

    def _norm(self, module: Any, x: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
        """Of x times `scale`."""
        epsilon = module.variance_epsilon / scale**2
        return rms_norm(x, module.weight, epsilon, out_dtype=self._dtype)

    def _linear(
        self,
        modules: list[Any],
        x: torch.Tensor,
        y: torch.Tensor | torch.dtype | None,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> torch.Tensor:
        """The modules' results side by side, times alpha, plus beta * y. Fused ones are one job.

        `y` may be just the type of a new result, which is FP32 by default.
        """
        if not isinstance(y, torch.Tensor):
            features = sum(module.weight.shape[0] for module in modules)
            y = x.new_empty((len(x), features), dtype=y or torch.float32)
        first = 0
        for weight, group in itertools.groupby(modules, lambda module: self._weight(module.weight)):
            parts = list(group)
            _check_fusion(weight, parts)
            biases = [getattr(part, "bias", None) for part in parts]
            bias = None if biases[0] is None else alpha * torch.cat(biases).float()  # type: ignore[arg-type]
            columns = y[:, first : first + weight.shape[0]]
            flags, self._starts_step = STARTS_STEP * self._starts_step, False
            _gemm(x, weight._key, None, bias, columns, alpha, beta, 0, False, flags)
            first += weight.shape[0]
        return y

    def _attend(self, module: Any, x: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        sequences, kv_heads = self._sequences, cache.shape[-2]
        qkv = self._linear([module.q_proj, module.k_proj, module.v_proj], x, self._dtype)
        heads = qkv.view(len(x), 1, -1, module.head_dim)
        q, k, v = heads.tensor_split([-2 * kv_heads, -kv_heads], dim=2)
        paged = cache[0], cache[1], sequences.page_table, sequences.lengths
        norms: dict[str, Any] = {}
        if hasattr(module, "q_norm"):
            norms = {"q_gain": module.q_norm.weight, "k_gain": module.k_norm.weight}
            norms["epsilon"] = module.q_norm.variance_epsilon
        rope_append(q, k, v, sequences.cos_sin, *paged, **norms)
        return gqa_decode(q, *paged, module.scaling, window=_window_of(module)).view(len(x), -1)

    def _mlp(self, block: Any, x: torch.Tensor, residual: torch.Tensor) -> None:
        sums = self._linear([block.gate_proj, block.up_proj], x, None)
        inner = gate(sums, activation=ACTIVATIONS[type(block.act_fn)], out_dtype=self._dtype)
        self._linear([block.down_proj], inner, residual, self._multiplier, 1.0)

    def _experts(self, block: Any, x: torch.Tensor, residual: torch.Tensor) -> None:
        router, experts = block.gate if hasattr(block, "gate") else block.router, block.experts
        routing = moe_route(
            self._linear([router], x, None),
            router.top_k,
            normalise=getattr(router, "norm_topk_prob", True),
            scale=self._multiplier,
        )
        gate_up, down = (
            self._weight(own)._key for own in (experts.gate_up_proj, experts.down_proj)
        )
        activation = activation_code(ACTIVATIONS[type(experts.act_fn)])
        _moe(x, gate_up, down, *routing, None, None, activation, [1.0, 0.0, 0.0], 1.0, 0, residual)


def _check_fusion(weight: Weight, modules: list[Any]) -> None:
    matrices = [module.weight for module in modules]
    firsts = [0, *itertools.accumulate(matrix.shape[0] for matrix in matrices)]
    found = [m.source.first if isinstance(m, SharedTensor) else 0 for m in matrices]
    if [*found, weight.shape[0]] != firsts:
        raise _refusal(f"{weight}, whose rows are not those of its layers in order")


def _window_of(attention: Any) -> int | None:
    """Qwen's layers each have their own. Llama and Granite ignore their configuration's."""
    name = type(attention).__name__
    owner = attention.config if name.startswith(("Mistral", "Mixtral")) else attention
    return getattr(owner, "sliding_window", None)
