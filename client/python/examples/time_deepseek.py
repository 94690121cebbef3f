"""Processes decode a model with DeepSeek-V2-Lite's shape and random weights, with bsk.Decoder.

The mean context is 4,096, and every text is checked. One process's speed is also given as the rate
at which its steps read weights and cache, beside a plain copy's. It needs a GPU with 70 GB.
"""

import json
from typing import Any

import blackwellsparsek as bsk
import torch
import transformers
from replicas import Replica, Task, time_shared
from time_direct import random_model
from timing import gpu_microseconds
from workers import CONTEXT, Worker

CONFIG: dict[str, Any] = {
    "vocab_size": 102400,
    "hidden_size": 2048,
    "intermediate_size": 10944,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "q_lora_rank": None,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 1408,
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
    "max_position_embeddings": 8192,
}
TASK, MEAN_CONTEXT = Task((CONFIG["vocab_size"],), 3952, 256), 4096
COUNTS = (1, 4)


class Publisher:
    def publish(self) -> float:
        """Returns the bytes that a step reads."""
        config = transformers.DeepseekV2Config(**CONFIG)
        plain = random_model(transformers.AutoModelForCausalLM, config, "cuda")
        chosen = CONFIG["num_experts_per_tok"] / CONFIG["n_routed_experts"]
        elements = 576.0 * MEAN_CONTEXT * CONFIG["num_hidden_layers"]
        for name, tensor in plain.state_dict().items():
            tensor.copy_(tensor.bfloat16())  # the routers too, as in a real checkpoint
            share = 0 if "embed" in name else chosen if ".experts." in name else 1
            elements += share * tensor.numel()
        bsk.publish_model(plain, "deepseek", fuse=True)
        return float(2 * elements)

    def copy_gbps(self) -> float:
        source, target = torch.empty(2, 1 << 30, dtype=torch.uint8, device="cuda")
        return 2 * int(source.nbytes) / gpu_microseconds(lambda: target.copy_(source)) / 1e3


def main() -> None:
    barriers = {count: CONTEXT.Barrier(count) for count in COUNTS if count > 1}
    with bsk.local_daemon("0"):
        replicas = [Worker(Replica, TASK, seed, barriers) for seed in range(max(COUNTS))]
        publisher = Worker(Publisher)
        copy_gbps, step_bytes = publisher.ask("copy_gbps"), publisher.ask("publish")
        publisher.stop()
        speeds = time_shared(replicas, "deepseek", COUNTS)
    report = {"tokens_a_second": speeds, "step_bytes": step_bytes, "copy_gbps": copy_gbps}
    print(json.dumps(report | {"of_copy": speeds[1] * step_bytes / 1e9 / copy_gbps}, indent=2))


if __name__ == "__main__":
    main()
