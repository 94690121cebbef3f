"""The vLLM plugin: `vllm serve --load-format bsk`. Only this package imports vLLM."""

from typing import Any

_SUPPORTED = "0.32"


def register() -> None:
    """vLLM calls this in each of its processes, so it must not fail where bsk is not asked for."""
    import vllm
    from vllm.model_executor import model_loader

    def refuse(*_arguments: Any) -> None:
        raise ValueError(f"--load-format bsk needs vLLM {_SUPPORTED}, not {vllm.__version__}")

    if vllm.__version__.startswith(f"{_SUPPORTED}."):
        from .loader import Loader

        model_loader.register_model_loader("bsk")(Loader)
    elif hasattr(model_loader, "register_model_loader"):
        refusing = type("Loader", (model_loader.DefaultModelLoader,), {"__init__": refuse})
        model_loader.register_model_loader("bsk")(refusing)
