// The kernels that a format needs on Hopper.
#pragma once

#include "kernels/ops/gemm/packed/persistent.cuh"
#include "kernels/ops/gemm/packed/scattered_tile.cuh"
#include "kernels/ops/gemm/packed/stream_sm90.cuh"

template <class Format, int Tokens>
using TileOf =
    std::conditional_t<Format::EXPANDS, ScatteredTile<Format, Tokens>, CoarseTile<Format, Tokens>>;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments go into templates
#define STREAM_KERNEL(tokens, Format) stream_sm90_kernel<TileOf<Format, tokens>>()
#define MERGED_STREAM_KERNEL(Format)                                                               \
    stream_sm90_kernel<TileOf<Format, MERGED_TILE_TOKENS>, MERGED_JOBS>()
#define PERSISTENT_KERNEL(tokens, Format) persistent_kernel<TileOf<Format, tokens>>()
#define PERSISTENT_KERNELS(Format) PERSISTENT_WIDTHS(PERSISTENT_KERNEL, Format)
#define SM90_8_BIT_KERNELS(Format)                                                                 \
    STREAM_WIDTHS(STREAM_KERNEL, Format), MERGED_STREAM_KERNEL(Format), PERSISTENT_KERNELS(Format)

// For x of 16 bits, which may be transposed.
#define SM90_KERNELS(Format)                                                                       \
    SM90_8_BIT_KERNELS(Format), persistent_kernel<TileOf<Format, 256>, Major::mn>()
#define SCATTERED_SM90_KERNELS(Format)                                                             \
    SM90_KERNELS(Format), SCATTERED_STREAM_WIDTHS(STREAM_KERNEL, Format),                          \
        stream_sm90_kernel<ScatteredTile<Format, MERGED_TILE_TOKENS, 2>>(),                        \
        stream_sm90_kernel<ScatteredTile<Format, MERGED_TILE_TOKENS, 2>, MERGED_JOBS>()
// NOLINTEND(bugprone-macro-parentheses)
