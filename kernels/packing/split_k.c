#include "kernels/packing/split_k.h"

#include <math.h>

enum { ENOUGH = 88 }; /* K chunks, to draw all of a large card's bandwidth */

/* Times, in the time that a block takes for a K tile. */
static const double CLUSTER_BLOCK_COST = 1.8; /* of adding the sums of one more block */
static const double REDUCE_KERNEL_COST = 24;
static const double LONE_WIDENING_COST = 1.4; /* with no other block to hide its latencies */

struct splitter {
    const struct packed_weight *weight;
    const struct group *groups;
    int64_t group_count; /* over all of the matrices */
    int64_t length;      /* of the longest K chunk */
    int32_t splits;      /* of every group; or 0, for as many as `length` needs */
};

static int32_t splits_of(const struct splitter *splitter, int64_t k_tiles) {
    return splitter->splits ? splitter->splits
                            : (int32_t)max64(ceil_div(k_tiles, splitter->length), 1);
}

static struct split_k count_k_chunks(const struct splitter *splitter) {
    struct split_k split_k = {0};
    int32_t alike = splitter->groups ? 1 : (int32_t)splitter->group_count;
    for (int64_t i = 0; i < splitter->group_count; i += alike) {
        int32_t splits = splits_of(splitter, splitter->groups ? splitter->groups[i].count
                                                              : splitter->weight->longest_group);
        split_k.k_chunks += alike * splits;
        split_k.splits = i == 0 || split_k.splits == splits ? splits : 0;
        split_k.split_groups += splits > 1 ? alike : 0;
        split_k.split_k_chunks += splits > 1 ? alike * splits : 0;
    }
    return split_k;
}

/*
 * Makes the K chunks just long enough that there are at most `wanted`, but no longer than twice an
 * even share of the K tiles. A minimum length keeps each worth the cost of its partial sums.
 */
static struct split_k split_into(struct splitter *splitter, int64_t wanted) {
    int64_t share = ceil_div(splitter->weight->k_tiles, wanted);
    int64_t low = max64(share, splitter->weight->form.group_rows / CELL_ROWS);
    for (int64_t high = 2 * share; low < high;) {
        splitter->length = (low + high) / 2;
        if (count_k_chunks(splitter).k_chunks <= wanted)
            high = splitter->length;
        else
            low = splitter->length + 1;
    }
    splitter->length = low;
    return count_k_chunks(splitter);
}

static void list_k_chunks(const struct splitter *splitter, struct split_k split_k,
                          struct k_chunk *k_chunks) {
    int64_t matrix_groups = splitter->group_count / splitter->weight->batch;
    struct k_chunk *firsts = k_chunks;
    struct k_chunk *others = k_chunks + split_k.split_groups;
    struct k_chunk *wholes = k_chunks + split_k.split_k_chunks;
    int32_t slot = 0;
    for (int64_t i = 0; i < splitter->group_count; i++) {
        struct group group = splitter->groups[i];
        int32_t splits = splits_of(splitter, group.count);
        group.index += (int32_t)(i - i % matrix_groups);
        for (int32_t split = 0; split < splits; split++)
            *(splits == 1 ? wholes++
              : split     ? others++
                          : firsts++) = k_chunk_of(group, split, splits, slot);
        slot += splits > 1 ? splits : 0;
    }
}

/* One K chunk for each multiprocessor, or two if that would leave many with none. */
static void split_by_length(struct splitter *splitter) {
    if (split_into(splitter, MULTIPROCESSORS).k_chunks < ENOUGH)
        split_into(splitter, 2L * MULTIPROCESSORS);
}

static double k_chunks_cost(const struct splitter *splitter, int64_t waves, int64_t length) {
    bool lone = waves == 1 && weight_widens(splitter->weight);
    return (double)(waves * length) * (lone ? LONE_WIDENING_COST : 1);
}

/*
 * The time if a cluster of this many blocks takes each group. One wave draws all of the bandwidth,
 * unless it is busy widening codes.
 */
static double cluster_cost(const struct splitter *splitter, int splits) {
    int64_t most_waves =
        weight_widens(splitter->weight) ? MOST_SPLIT_K_CHUNKS / MULTIPROCESSORS : 1;
    int64_t waves =
        ceil_div(splitter->group_count * splits, clustered_blocks(MULTIPROCESSORS, splits));
    if (splits > 1 && waves > most_waves)
        return INFINITY;
    return k_chunks_cost(splitter, waves, ceil_div(splitter->weight->longest_group, splits)) +
           CLUSTER_BLOCK_COST * splits;
}

/*
 * Splits every group alike, so that a cluster adds its sums up. The lengths stay only where a
 * cluster falls short: if the groups are very few, or uneven.
 */
static void prefer_clusters(struct splitter *splitter) {
    int best = 1;
    for (int splits = 2; splits <= LARGEST_CLUSTER; splits++)
        if (cluster_cost(splitter, splits) < cluster_cost(splitter, best))
            best = splits;
    struct split_k by_length = count_k_chunks(splitter);
    int64_t waves = ceil_div(by_length.k_chunks, MULTIPROCESSORS);
    int64_t length = min64(splitter->length, splitter->weight->longest_group);
    if ((by_length.splits > 0 && by_length.splits <= LARGEST_CLUSTER) ||
        cluster_cost(splitter, best) < k_chunks_cost(splitter, waves, length) + REDUCE_KERNEL_COST)
        splitter->splits = best;
}

struct split_k split_k_for(const struct packed_weight *weight, const struct group *groups,
                           struct k_chunk *k_chunks) {
    struct splitter splitter = {weight, groups,
                                weight->batch * ceil_div(weight->rows, weight->form.group_rows)};
    if (weight->form.scattered == COO) { /* two of whose blocks share a multiprocessor */
        split_into(&splitter, 2L * MULTIPROCESSORS);
    } else {
        split_by_length(&splitter);
        if (weight->form.group_rows == COARSE_GROUP)
            prefer_clusters(&splitter);
    }
    struct split_k split_k = count_k_chunks(&splitter);
    if (k_chunks)
        list_k_chunks(&splitter, split_k, k_chunks);
    return split_k;
}
