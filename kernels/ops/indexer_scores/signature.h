/* The signature of bsk_indexer_scores. */
#pragma once

#include "kernels/ops/signature.h"

extern const struct signature indexer_scores_signature;
