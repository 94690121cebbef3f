"""Generates tokens with one plan for each step, so that the daemon can merge replicas' steps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from .._connection import Connection
from .._dispatch import recording
from .._library import DAEMON_GONE, Error
from .._mla import TOKEN_BYTES
from .._plan import Plan
from .._sample import _sample, sampling
from .._threads import interruptibly, prefetched
from .absorbed import is_latent
from .decodable import check_model
from .step import Step
from .step_gqa import KeysAndValues
from .step_mla import Latents

T = TypeVar("T")

_MOST_RESTARTS = 5  # in one step, which may be what brings the daemon down
_STEPS_AHEAD = 2  # of the caller, so that its own work does not hold up the steps


def _prompts(input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> list[torch.Tensor]:
    if input_ids.dim() != 2 or not input_ids.numel():
        raise ValueError(f"input_ids is {list(input_ids.shape)}, but must be [batch, tokens]")
    mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
    if mask.shape != input_ids.shape:
        raise ValueError(
            f"attention_mask is {list(mask.shape)}, but input_ids is {list(input_ids.shape)}"
        )
    if not mask[:, -1].all() or (mask[:, 1:].bool() < mask[:, :-1].bool()).any():
        raise ValueError('pad the prompts on the left, with the tokenizer\'s padding_side="left"')
    return [row[kept.bool()] for row, kept in zip(input_ids, mask, strict=True)]


class Decoder:
    """Runs each decoding step of a model from from_pretrained() or open_model() in the daemon.

    It takes Llama, Mistral, Qwen2, Qwen3, Mixtral, Qwen3-MoE, Granite MoE, and DeepSeek-V2, V3 and
    V3.2. It refuses any other model.

    Args:
        cache_format: "fp8", or for DeepSeek also "nvfp4". The default has 16 bits.
    """

    def __init__(self, model: Any, cache_format: str | None = None) -> None:
        check_model(model)
        self.model, self.cache_format = model, cache_format
        self._is_latent = is_latent(model.model.layers[0].self_attn)
        formats = [None, *(TOKEN_BYTES if self._is_latent else ["fp8"])]
        if cache_format not in formats:
            raise ValueError(f"this model's cache_format is one of {formats}, not {cache_format!r}")

    @property
    def _connection(self) -> Any:
        return self.model.lm_head.weight.source.layer.weight._connection

    def generate(
        self,
        input_ids: torch.Tensor,
        max_new_tokens: int,
        *,
        streamer: Any = None,
        **options: Any,
    ) -> torch.Tensor:
        """The prompts, followed by their new tokens. The options are those of stream().

        Args:
            streamer: one of transformers', such as a TextStreamer.
        """
        columns = []
        steps = self.stream(input_ids, max_new_tokens, **options)
        if streamer is not None:
            streamer.put(input_ids.cpu())
        for ids in steps:
            columns.append(ids)
            if streamer is not None:
                streamer.put(ids)
        if streamer is not None:
            streamer.end()
        return torch.cat([input_ids, torch.stack(columns, dim=1).to(input_ids)], dim=1)

    @torch.no_grad()
    def stream(
        self,
        input_ids: torch.Tensor,
        max_new_tokens: int,
        *,
        attention_mask: torch.Tensor | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int = 0,
        eos_token_id: int | Sequence[int] | None = None,
        pad_token_id: int | None = None,
    ) -> Iterator[torch.Tensor]:
        """Runs the prompts, and then gives each step's tokens, [batch], on the CPU.

        It ends once every sequence has had an end token. One that ends sooner is padded.

        Args:
            input_ids, attention_mask: [batch, tokens], with any padding on the left.
            temperature, top_k, top_p, seed: as for sample(). The default is greedy.
            eos_token_id, pad_token_id: the defaults are those of the model's generation_config.
        """
        if max_new_tokens < 1:
            raise ValueError(f"max_new_tokens is {max_new_tokens}, but must be positive")
        if temperature == 0 and (top_k is not None or top_p != 1):
            raise ValueError("top_k and top_p need a temperature above 0")
        options = sampling(temperature, top_k, top_p, seed)
        check_model(self.model)
        prompts = _prompts(input_ids, attention_mask)
        kind = Latents if self._is_latent else KeysAndValues
        cache = kind(self.model, list(map(len, prompts)), max_new_tokens, self.cache_format)
        for sequence, prompt in enumerate(prompts):
            cache.fill(sequence, prompt[None].to(self.model.device))
        fed = torch.stack([own[-1] for own in prompts]).long().cpu()  # to be read with no launch
        with recording() as works:
            logits = Step(self.model, cache).logits(fed)
            _sample(logits, fed, cache.lengths, *options)
        connection = self._connection
        if logits.is_cuda:
            torch.cuda.current_stream(logits.device).synchronize()
        connection.check_jobs()  # those of the prompts
        plan = _through_restarts(connection, lambda _: Plan(connection, works))

        defaults = self.model.generation_config
        ends = defaults.eos_token_id if eos_token_id is None else eos_token_id
        ends = torch.tensor([] if ends is None else ends, dtype=torch.int64).view(-1).tolist()
        pads = (pad_token_id, defaults.pad_token_id, *ends, 0)
        pad = next(token for token in pads if token is not None)
        tokens = _Tokens(connection, plan, fed, cache.lengths)
        steps = _steps(tokens, max_new_tokens, set(ends), pad)
        return (torch.tensor(ids) for ids in prefetched(steps, _STEPS_AHEAD))


def _through_restarts(connection: Connection, attempt: Callable[[bool], T]) -> T:
    """Tries again if a restart cuts `attempt` off, and tells it whether one has."""
    for cut_off in range(_MOST_RESTARTS):
        instance = connection.instance
        try:
            return attempt(cut_off > 0)
        except Error as error:
            has_restarted = (
                error.status in DAEMON_GONE
                and interruptibly(connection.recover)
                and connection.instance != instance
            )
            if not has_restarted:
                raise
    return attempt(True)


class _Tokens:
    """The plan itself replaces the tokens that it is fed, and adds 1 to the lengths.

    It makes all else from those two, so a step that was cut off can run again once they are reset.
    """

    def __init__(
        self, connection: Connection, plan: Plan, fed: torch.Tensor, lengths: torch.Tensor
    ) -> None:
        self._connection, self._plan, self._fed, self._lengths = connection, plan, fed, lengths
        self._ids: list[int] = fed.tolist()
        self._first_lengths, self._steps = lengths.cpu().clone(), 0

    def next(self) -> list[int]:
        self._ids = _through_restarts(self._connection, self._step)
        self._steps += 1
        return self._ids

    def _step(self, was_cut_off: bool) -> list[int]:
        if was_cut_off:
            self._plan.write(self._fed, torch.tensor(self._ids, device="cpu"))
            self._plan.write(self._lengths, self._first_lengths + self._steps)
        self._plan.run()
        return self._plan.read_ids(self._fed)


def _steps(tokens: _Tokens, count: int, ends: set[int], pad: int) -> Iterator[list[int]]:
    ended: set[int] = set()
    for _ in range(count):
        ids = tokens.next()
        yield [pad if row in ended else token for row, token in enumerate(ids)]
        ended.update(row for row, token in enumerate(ids) if token in ends)
        if len(ended) == len(ids):
            return
