"""`bskctl bench bsr --json`, with tuned Triton added to its rows. Needs a daemon and a GPU."""

import json
from typing import Any

import torch
from timing import TYPES, bench, scaled_to
from triton_bsr import random_blocks, tuned_microseconds


def row_lengths(rows: int, cols: int, density: float, power_law: bool) -> torch.Tensor:
    """In a power law the nth fullest row has 1/n as many blocks, and an eighth have none."""
    if not power_law:
        return torch.full((rows,), round(density * cols))
    ranks = torch.arange(1, rows + 1)
    laws = (
        (top // ranks).clamp(max=cols) * (ranks <= rows - rows // 8) for top in range(rows * cols)
    )
    return next(law for law in laws if law.sum() >= density * rows * cols)[torch.randperm(rows)]


def time_triton(row: dict[str, Any], block: tuple[int, int]) -> float:
    tokens, features, depth = map(int, row["shape"].split("x"))
    lengths = row_lengths(
        features // block[0], depth // block[1], row["density"], row["rows"] != "even"
    )
    dtype = TYPES[row["dtype"]]
    matrix = scaled_to(random_blocks(lengths.cuda(), depth, block), dtype)
    x = scaled_to(
        torch.randn(max(tokens, 16), depth, device="cuda"), dtype
    )  # the fewest that it takes
    return tuned_microseconds(matrix, block, x.T.contiguous() if row["layout"] == "A*B" else x.T)


def main() -> None:
    report = bench("bsr")
    for row in report["suites"]["bsr"]:
        rows, cols = map(int, row["block"].split("x"))
        if (rows * cols).bit_count() == 1:  # it takes only powers of two
            us = time_triton(row, (rows, cols))
            row["triton"] = {"kernel_us": us}
            row["speedup_over_triton"] = us / row["kernel_us"]
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
