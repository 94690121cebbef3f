"""Whole transformers models. Only this package imports transformers."""

from importlib.util import find_spec

if find_spec("transformers") is None:
    raise ModuleNotFoundError("whole models need transformers; run `pip install transformers`")
