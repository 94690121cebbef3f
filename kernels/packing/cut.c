#include "kernels/packing/cut.h"

enum { ENOUGH = 88 }; /* pieces, to draw all of a large card's bandwidth */

struct knife {
    const struct packed_weight *weight;
    const struct group *groups;
    int64_t group_count; /* over all of the matrices */
    int64_t length;      /* of the longest piece */
};

static int32_t ways_of(const struct knife *knife, int64_t steps) {
    return (int32_t)max64(ceil_div(steps, knife->length), 1);
}

static struct cut count_pieces(const struct knife *knife) {
    struct cut cut = {0};
    int32_t alike = knife->groups ? 1 : (int32_t)knife->group_count;
    for (int64_t i = 0; i < knife->group_count; i += alike) {
        int32_t ways =
            ways_of(knife, knife->groups ? knife->groups[i].count : knife->weight->longest_group);
        cut.pieces += alike * ways;
        cut.ways = i == 0 || cut.ways == ways ? ways : 0;
        cut.split_groups += ways > 1 ? alike : 0;
        cut.split_pieces += ways > 1 ? alike * ways : 0;
    }
    return cut;
}

/*
 * Makes the pieces just long enough to be at most `wanted`, but at most twice an even share of the
 * steps. A piece has steps enough to be worth its partial sums.
 */
static struct cut aim_at(struct knife *knife, int64_t wanted) {
    int64_t share = ceil_div(knife->weight->steps, wanted);
    int64_t low = max64(share, knife->weight->form.group_rows / CELL_ROWS);
    for (int64_t high = 2 * share; low < high;) {
        knife->length = (low + high) / 2;
        if (count_pieces(knife).pieces <= wanted)
            high = knife->length;
        else
            low = knife->length + 1;
    }
    knife->length = low;
    return count_pieces(knife);
}

static void list_pieces(const struct knife *knife, struct cut cut, struct piece *pieces) {
    int64_t matrix_groups = knife->group_count / knife->weight->batch;
    struct piece *firsts = pieces;
    struct piece *others = pieces + cut.split_groups;
    struct piece *wholes = pieces + cut.split_pieces;
    int32_t slot = 0;
    for (int64_t i = 0; i < knife->group_count; i++) {
        struct group group = knife->groups[i];
        int32_t ways = ways_of(knife, group.count);
        group.index += (int32_t)(i - i % matrix_groups);
        for (int32_t way = 0; way < ways; way++)
            *(ways == 1 ? wholes++ : way ? others++ : firsts++) = piece_of(group, way, ways, slot);
        slot += ways > 1 ? ways : 0;
    }
}

/* One piece for each multiprocessor, or two if that would leave many with none. */
struct cut cut_groups(const struct packed_weight *weight, const struct group *groups,
                      struct piece *pieces) {
    struct knife knife = {weight, groups,
                          weight->batch * ceil_div(weight->rows, weight->form.group_rows)};
    struct cut cut = aim_at(&knife, MULTIPROCESSORS);
    if (cut.pieces < ENOUGH)
        cut = aim_at(&knife, MOST_SPLIT_PIECES);
    if (pieces)
        list_pieces(&knife, cut, pieces);
    return cut;
}
