/*
 * A block's K tile takes as long as its arithmetic, or as its share of the L2's bandwidth. The
 * constants are microseconds on an H100, fitted to the times of every choice, on ten formats of
 * fourteen layers at 192 to 2,048 tokens. Only their ratios matter.
 */
#include "kernels/ops/gemm/packed/estimate.h"

#include "kernels/formats/layout.h"
#include "kernels/ops/gemm/packed/tile_schedule.h"

#include <math.h>

/* For each K tile. */
static const double ISSUE = 0.11, WIDENING = 0.02, PROMOTION = 0.16;
static const double DENSE_TOKEN = 0.002, SPARSE_TOKEN = 0.0012;
static const double W_KIB = 0.031, X_KIB = 0.009; /* x is in the L2 already */
static const struct {
    double fixed, token;
} EXPANDING[] = {[BITMAP] = {0.44, 0.0012}, [TILED_COO] = {0.24, 0.0015}};
static const double PAIRED_EXPANSION = 0.85; /* of the fixed part, if two K tiles overlap */

/* For each token of a tile, once its sums are ready. */
static const double PERSISTENT_STORE = 0.0087, STREAM_STORE = 0.023, CLUSTER_SUM = 0.0024;

static const double STREAM_TRAFFIC = 0.6; /* its blocks that share an operand run side by side */
static const double IDLE_GAIN = 0.35;     /* of the last wave's idle share, which others make up */

static double arithmetic_time(const struct gemm *gemm, double w_bytes) {
    const struct packed_weight *weight = gemm->weight;
    bool expands = form_expands(&weight->form);
    bool takes_pairs =
        gemm->variant->kind == VARIANT_STREAM && stream_takes_pairs(expands, gemm->tile_tokens);
    if (expands)
        return EXPANDING[weight->form.scattered].fixed * (takes_pairs ? PAIRED_EXPANSION : 1) +
               EXPANDING[weight->form.scattered].token * gemm->tile_tokens;
    double fill = weight->tile_bytes ? 1 : w_bytes / K_TILE_BYTES;
    return ISSUE + WIDENING * weight_widens(weight) + PROMOTION * gemm_promotes(gemm) +
           (weight->type.two_of_four ? SPARSE_TOKEN : DENSE_TOKEN) * fill * gemm->tile_tokens;
}

/* `busy` is the share of the multiprocessors that compete for the L2. */
static double k_tile_time(const struct gemm *gemm, double busy) {
    const struct packed_weight *weight = gemm->weight;
    const struct variant *variant = gemm->variant;
    bool streams = variant->kind == VARIANT_STREAM;
    double w_bytes = weight->tile_bytes
                         ? 2.0 * weight->tile_bytes
                         : (double)weight->k_tiles_at / (double)max64(weight->k_tiles, 1);
    double w = W_KIB * w_bytes / 1024;
    double x = X_KIB * gemm->tile_tokens * K_TILE_COLS * 2 / 1024;
    return fmax(arithmetic_time(gemm, w_bytes),
                busy * (streams ? STREAM_TRAFFIC * (w + x)
                                : w / variant->cluster_tokens + x / variant->cluster_groups));
}

struct estimate estimate_for(const struct gemm *gemm, int multiprocessors) {
    const struct packed_weight *weight = gemm->weight;
    bool streams = gemm->variant->kind == VARIANT_STREAM;
    int64_t groups = ceil_div(weight->rows, COARSE_GROUP);
    int64_t token_tiles = round_up(ceil_div(gemm->out.tokens, gemm->tile_tokens),
                                   streams ? 1 : gemm->variant->cluster_tokens);
    int cluster =
        streams ? gemm->splits : gemm->variant->cluster_tokens * gemm->variant->cluster_groups;
    double needed = (double)(gemm->batch * groups * token_tiles * gemm->splits) /
                    clustered_blocks(multiprocessors, cluster);
    double waves = fmax(ceil(needed), 1);
    double mean_group = (double)weight->k_tiles / (double)max64(weight->batch * groups, 1);
    double k_tiles = (waves - IDLE_GAIN * (waves - needed)) * ceil(mean_group / gemm->splits);
    double store = streams ? STREAM_STORE + CLUSTER_SUM * (gemm->splits > 1) : PERSISTENT_STORE;
    return (struct estimate){k_tiles * k_tile_time(gemm, needed / waves) +
                                 waves * store * gemm->tile_tokens,
                             (int64_t)waves};
}
