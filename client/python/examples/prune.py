"""Removes half of a language model's weights with llm-compressor's SparseGPT, and saves the rest.

It needs llmcompressor 0.14, and not bsk. The result is an ordinary checkpoint with many zeros.
"""

import argparse
from pathlib import Path
from typing import Any

import datasets
import llmcompressor
import torch
import transformers
from llmcompressor.modifiers.pruning import SparseGPTModifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("text", type=Path, help="to calibrate on, in UTF-8")
    parser.add_argument("folder", type=Path, help="for the pruned model")
    parser.add_argument("--2:4", dest="two_of_four", action="store_true", help="not scattered")
    parser.add_argument("--window", type=int, default=512, help="in tokens")
    parser.add_argument("--windows", type=int, default=64, help="from the start of the text")
    options = parser.parse_args()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    wanted = options.windows * options.window
    tokens = tokenizer(options.text.read_text("utf-8-sig"), verbose=False).input_ids[:wanted]
    if len(tokens) < wanted:
        parser.error(f"the text has {len(tokens)} tokens, but the windows need {wanted}")
    windows = torch.tensor(tokens).view(options.windows, options.window)

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    dtype = model.dtype
    if not torch.cuda.is_available():
        model.float()  # most CPUs are many times slower in 16 bits
    llmcompressor.oneshot(
        model=model,
        processor=tokenizer,
        dataset=datasets.Dataset.from_dict(
            {"input_ids": windows, "attention_mask": torch.ones_like(windows)}
        ),
        recipe=SparseGPTModifier(
            sparsity=0.5,
            mask_structure="2:4" if options.two_of_four else "0:0",
            targets=["Linear"],
            ignore=["re:.*lm_head"],
        ),
        max_seq_length=options.window,
        num_calibration_samples=options.windows,
    )
    model.to(dtype).save_pretrained(options.folder, save_compressed=False)
    tokenizer.save_pretrained(options.folder)


if __name__ == "__main__":
    main()
