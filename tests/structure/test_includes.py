"""Includes run one way: down the layers, and never in a circle."""

import graphlib
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]

# What each folder may include, beside itself and base/. The longest match decides.
LAYERS = {
    "base/": [],
    "kernels/common/": [],
    "kernels/formats/": ["kernels/common/"],
    "kernels/packing/": ["kernels/common/", "kernels/formats/", "kernels/ops/op.h"],
    "kernels/kv_cache/": ["kernels/common/"],
    "kernels/ops/": ["kernels/common/", "kernels/formats/", "kernels/kv_cache/"],
    "kernels/device/": ["kernels/common/", "kernels/formats/", "kernels/ops/", "kernels/packing/"],
    "kernels/direct/": ["kernels/"],
    "proto/": [],
    "daemon/": ["kernels/", "proto/"],
    "daemon/scheduler/": ["kernels/", "proto/", "daemon/log.h"],
    "daemon/core/": ["daemon/scheduler/", "kernels/", "proto/", "daemon/config.h", "daemon/log.h"],
    "daemon/store/": ["daemon/core/", "kernels/", "proto/", "daemon/log.h"],
    "daemon/server/": [
        "daemon/core/",
        "daemon/store/",
        "kernels/",
        "proto/",
        "daemon/config.h",
        "daemon/log.h",
    ],
    "client/include/": [],
    "client/examples/": ["client/include/"],
    "client/lib/": [
        "client/include/",
        "proto/",
        "kernels/ops/signature_table.h",
        "kernels/direct/library.h",
    ],
    "client/files/": ["client/include/", "kernels/common/", "kernels/formats/"],
    "client/bskctl/": ["client/include/", "client/files/", "kernels/formats/", "verify/"],
    "verify/": ["client/include/"],
    "tests/": [""],
}
EXCEPTIONS = {
    # A format's .cu and .cuh files build GEMM's kernels for it.
    r"kernels/formats/\w+/\w+\.cuh?": ["kernels/ops/gemm/"],
    # These make the requests that libbsk does not export.
    r"client/bskctl/(daemon|tune/choices)\.c": ["client/lib/"],
}
PUBLIC_HEADERS = {
    f"bsk/{path.name}": path.resolve() for path in SOURCE.glob("client/include/bsk/*.h")
}


def includes_of(path):
    for quote, name in re.findall(r'^\s*#\s*include (["<])(.+?)[">]', path.read_text(), re.M):
        if name in PUBLIC_HEADERS:
            yield PUBLIC_HEADERS[name]
        elif quote == '"' and not name.endswith(".pb-c.h"):
            yield next(file for file in (SOURCE / name, path.parent / name) if file.exists())


INCLUDES = {
    str(path.relative_to(SOURCE)): [str(file.relative_to(SOURCE)) for file in includes_of(path)]
    for top in {layer.split("/")[0] for layer in LAYERS}
    for path in (SOURCE / top).rglob("*")
    if path.suffix in (".c", ".h", ".cpp", ".cu", ".cuh") and not path.is_symlink()
}


def may_include(file):
    layers = [layer for layer in LAYERS if file.startswith(layer)]
    assert layers, f"{file} is in no layer"
    layer = max(layers, key=len)
    extra = [to for pattern, all in EXCEPTIONS.items() if re.fullmatch(pattern, file) for to in all]
    return ("base/", layer, *LAYERS[layer], *extra)


def test_includes_run_down_the_layers():
    assert "base/tensor.h" in INCLUDES["base/tensor.c"]
    upward = [
        f"{file} includes {header}"
        for file, headers in INCLUDES.items()
        for header in headers
        if not header.startswith(may_include(file))
    ]
    assert upward == []


@pytest.mark.parametrize(
    "folder", ["base", "client", "daemon", "kernels", "proto", "tests", "verify"]
)
def test_no_module_needs_itself(folder):
    """A module is a header with the source file of the same name."""
    needs = {}
    for file, headers in INCLUDES.items():
        module = file.rpartition(".")[0]
        if file.startswith(folder):
            needs.setdefault(module, set()).update(
                {h.rpartition(".")[0] for h in headers} - {module}
            )
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as circle:
        pytest.fail(" needs ".join(reversed(circle.args[1])))
