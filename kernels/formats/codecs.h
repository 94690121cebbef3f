/* The name_codec() of every format in the table. */
#pragma once

#include "kernels/formats/fp8/codec.h"
#include "kernels/formats/fp8a16/codec.h"
#include "kernels/formats/half/codec.h"
#include "kernels/formats/int4/codec.h"
#include "kernels/formats/int8/codec.h"
#include "kernels/formats/int8a16/codec.h"
#include "kernels/formats/mxfp4/codec.h"
#include "kernels/formats/nvfp4/codec.h"
#include "kernels/formats/table.h"
