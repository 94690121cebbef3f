"""What a decoding step keeps for the next, whatever its kind of attention."""

import abc
import copy
from typing import Any, ClassVar

import torch

from .decodable import GROWING_ROPES
from .step_calls import Calls


def new_rotary(model: Any) -> Any:
    """The model's own remembers its longest call."""
    return type(model.model.rotary_emb)(copy.deepcopy(model.config))


def rope_rows(rotary: Any, positions: torch.Tensor) -> torch.Tensor:
    """For one call of the model: each position's cosines, and then its sines, in FP32."""
    given = rotary(torch.empty(0), positions[None])
    if isinstance(given, torch.Tensor):  # DeepSeek-V2's are complex numbers
        return torch.cat([given.real[0], given.imag[0]], dim=1)
    return torch.cat([half[0].chunk(2, 1)[0] for half in given], dim=1)


class PagedCache(abc.ABC):
    """Each sequence has pages of its own. The first step does each prompt's last token again."""

    PAGE_SIZE: ClassVar[int]

    def __init__(self, model: Any, lengths: list[int], new_tokens: int) -> None:
        self.model, device = model, model.device
        longest = max(lengths) + new_tokens
        self.pages = len(lengths) * -(-longest // self.PAGE_SIZE)
        self.page_table = torch.arange(self.pages, device=device).int().view(len(lengths), -1)
        self.lengths = torch.tensor(lengths, dtype=torch.int32, device=device)
        # Each row is as the model works it out when that token is the last.
        rotary = new_rotary(model)
        calls = torch.arange(longest).split(1 if rotary.rope_type in GROWING_ROPES else longest)
        self.cos_sin = torch.cat([rope_rows(rotary, each) for each in calls]).to(device)

    def new_pages(self, dtype: torch.dtype, *token: int) -> torch.Tensor:
        """For each layer."""
        shape = len(self.model.model.layers), self.pages, self.PAGE_SIZE, *token
        return torch.zeros(shape, dtype=dtype, device=self.model.device)

    @abc.abstractmethod
    def fill(self, sequence: int, prompt: torch.Tensor) -> None:
        """Runs a prompt, [1, tokens], through the model itself."""

    @abc.abstractmethod
    def attend(self, calls: Calls, layer: int, x: torch.Tensor) -> torch.Tensor:
        """A layer's attention for a step, up to o_proj."""
