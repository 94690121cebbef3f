"""Measures a language model's perplexity on a text, in plain transformers and in each format.

The text is cut into windows that do not overlap, and each token but a window's first is scored.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import blackwellsparsek as bsk
import torch
import transformers

FORMATS: dict[str, dict[str, Any]] = {
    "16 bits": {},
    **{name: {"format": name} for name in ("int8a16", "fp8a16", "int8", "fp8", "nvfp4", "mxfp4")},
    "int4": {"format": "int4"},
    "int4, zero points": {"format": "int4", "zero_points": True},
    "int4, groups of 32": {"format": "int4", "group_size": 32},
    "int4, groups of 32, zero points": {"format": "int4", "group_size": 32, "zero_points": True},
    "pruned to 2:4": {"prune": True},
}
PRUNED: dict[str, dict[str, Any]] = {"scattered": {"sparse": True}, "2:4": {"two_of_four": True}}


@torch.no_grad()
def perplexity(model: Any, windows: torch.Tensor) -> float:
    rows = windows.to(model.device).split(1)
    return math.exp(sum(float(model(row, labels=row).loss) for row in rows) / len(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--window", type=int, default=512, help="in tokens")
    parser.add_argument("--windows", type=int, default=16, help="from the start of the text")
    parser.add_argument("--pruned", choices=PRUNED, help="the model is, so measure only that")
    options = parser.parse_args()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    wanted = options.windows * options.window
    tokens = tokenizer(options.text.read_text("utf-8-sig"), verbose=False).input_ids[:wanted]
    if len(tokens) < wanted:
        parser.error(f"the text has {len(tokens)} tokens, but the windows need {wanted}")
    windows = torch.tensor(tokens).view(options.windows, options.window)

    plain = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    print(f"plain transformers: {perplexity(plain, windows):.2f}", flush=True)
    formats = {options.pruned: PRUNED[options.pruned]} if options.pruned else FORMATS
    with bsk.local_daemon():
        for label, format in formats.items():
            model = bsk.from_pretrained(options.model, "measured", **format)
            size = bsk.sharing(model).shared_bytes / 2**20
            print(f"{label}: {perplexity(model, windows):.2f}, in {size:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
