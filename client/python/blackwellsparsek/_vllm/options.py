"""The plugin's own options, and those of vLLM's that it refuses."""

from typing import Any

from vllm import envs

from .._hf.layout import Packing
from .._hf.publish import packing_from
from .._matrix import HALVES

# Each has its default, and then its types. They mean what they do in from_pretrained().
_OPTIONS: dict[str, tuple[Any, ...]] = {
    "format": (None, str),
    "group_size": (None, int),
    "zero_points": (False, bool),
    "two_of_four": (False, bool),
    "prune": (False, bool),
    "sparse": (None, bool),
    "keep": ((), str, list),
}


def read_packing(given: dict[str, Any]) -> Packing:
    """From --model-loader-extra-config."""
    for key, value in given.items():
        if key not in _OPTIONS:
            raise ValueError(f'bsk has no option "{key}"; it has {", ".join(_OPTIONS)}')
        if type(value) not in _OPTIONS[key][1:]:
            kinds = " or ".join(kind.__name__ for kind in _OPTIONS[key][1:])
            raise ValueError(f'bsk\'s option "{key}" takes a {kinds}, not {value!r}')
    return packing_from(**{key: own[0] for key, own in _OPTIONS.items()} | given, fuse=True)


def check_supported(config: Any) -> None:
    """Takes a VllmConfig."""
    model, parallel, offload = config.model_config, config.parallel_config, config.offload_config
    speculation = config.speculative_config and config.speculative_config.method
    unsupported = {
        f'the quantisation "{model.quantization}": give it a 16-bit checkpoint, and choose its '
        '"format" in --model-loader-extra-config': model.quantization,
        f"--dtype {model.dtype}: it needs float16 or bfloat16": model.dtype not in HALVES,
        "--enable-lora": config.lora_config,
        "--enable-sleep-mode": model.enable_sleep_mode,
        "--enable-expert-parallel": parallel.enable_expert_parallel,
        "--data-parallel-size with experts": parallel.data_parallel_size > 1 and model.is_moe,
        "--cpu-offload-gb": offload.uva.cpu_offload_gb,
        "--offload-group-size": offload.prefetch.offload_group_size,
        "--weight-transfer-config": config.weight_transfer_config,
        f'--speculative-config with the method "{speculation}"': speculation not in (None, "ngram"),
        "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
    }
    for option, is_given in unsupported.items():
        if is_given:
            raise ValueError(f"--load-format bsk does not support {option}")
