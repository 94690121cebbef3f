"""`bskctl bench sparse24 --json`, with cuSPARSELt added to its rows. Needs a daemon and a GPU."""

import json

import torch
from cusparselt import cusparselt_linear
from timing import TYPES, bench, check_product, gpu_microseconds, scaled_to


def time_cusparselt(
    tokens: int, features: int, depth: int, dtype: torch.dtype
) -> tuple[float, float]:
    fours = torch.randn(features, depth // 4, 4, device="cuda")
    w = scaled_to(
        fours.scatter_(2, fours.abs().topk(2, largest=False).indices, 0).flatten(1), dtype
    )
    x = scaled_to(
        torch.randn(max(tokens, 8), depth, device="cuda"), dtype
    )  # the fewest that it takes
    multiply = cusparselt_linear(w)
    return gpu_microseconds(lambda: multiply(x)), check_product(
        multiply(x), x, w, 4e-3 if dtype == torch.int8 else 2e-3
    )


def main() -> None:
    report = bench("sparse24")
    for row in report["suites"]["sparse24"]:
        if "block" not in row:
            tokens, features, depth = map(int, row["shape"].split("x"))
            us, error = time_cusparselt(tokens, features, depth, TYPES[row["dtype"]])
            row["cusparselt"] = {"kernel_us": us, "error": error}
            row["speedup_over_cusparselt"] = us / row["kernel_us"]
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
