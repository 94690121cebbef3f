// The kernels that a format needs on Hopper.
#pragma once

#include "kernels/ops/gemm/packed/persistent.cuh"
#include "kernels/ops/gemm/packed/stream_sm90.cuh"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments go into templates
#define STREAM_KERNEL(tokens, Format) stream_sm90_kernel<CoarseTile<Format, tokens>>()
#define MERGED_STREAM_KERNEL(Format)                                                               \
    stream_sm90_kernel<CoarseTile<Format, MERGED_TILE_TOKENS>, MERGED_JOBS>()
#define PERSISTENT_KERNEL(tokens, Format) persistent_kernel<CoarseTile<Format, tokens>>()
#define PERSISTENT_KERNELS(Format) PERSISTENT_WIDTHS(PERSISTENT_KERNEL, Format)
#define SM90_8_BIT_KERNELS(Format)                                                                 \
    STREAM_WIDTHS(STREAM_KERNEL, Format), MERGED_STREAM_KERNEL(Format), PERSISTENT_KERNELS(Format)

// For x of 16 bits, which may be transposed.
#define SM90_KERNELS(Format)                                                                       \
    SM90_8_BIT_KERNELS(Format), persistent_kernel<CoarseTile<Format, 256>, Major::mn>()
// NOLINTEND(bugprone-macro-parentheses)
