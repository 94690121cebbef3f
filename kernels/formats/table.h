/*
 * Every weight format, as options name it. X(name) stands for name_format, name_sm80_kernels and
 * name_sm90_kernels.
 */
#pragma once

#define FORMATS(X) X(f16) X(bf16) X(fp8) X(int8) X(nvfp4) X(int4) X(mxfp4) X(int8a16) X(fp8a16)
