// What a kernel knows of a 2:4 weight when it is compiled.
#pragma once

#include "kernels/formats/sparse24/codec.h"
#include "kernels/formats/traits.cuh"

template <bsk_dtype Type>
struct Sparse24 : FormatTraits<Type, true, Type, sparse24_tile_bytes(Type)> {};
