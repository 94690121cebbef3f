"""Times SmolLM2-135M's decoding on the cpu backend, in each format, beside PyTorch alone."""

import time
from typing import Any

import blackwellsparsek as bsk
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 32


def report(label: str, model: Any, tokenizer: Any) -> None:
    """Decodes greedily, and prints the speed and the text. The time includes the prompt's."""
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    start = time.perf_counter()
    tokens = model.generate(**prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False)
    speed = TOKENS / (time.perf_counter() - start)
    print(f"{label:8} {speed:5.1f} tokens/s  {tokenizer.decode(tokens[0, :16])!r}")


def main() -> None:
    torch.set_num_threads(1)  # the daemon has the other core
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    with bsk.local_daemon("cpu"):
        for dtype in (None, "bf16", "f16", "fp8", "int8", "nvfp4"):
            model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
            if dtype:
                bsk.nn.offload(model, "smol", dtype=dtype)
            report(dtype or "PyTorch", model, tokenizer)


if __name__ == "__main__":
    main()
