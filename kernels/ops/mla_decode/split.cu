// The kernels on either side of attention: one block writes the schedule (schedule.h), and
// afterwards a grid reduces the partial results of the sequences that it split.
#include "kernels/ops/mla_decode/work.cuh"

namespace {

constexpr int THREADS = MLA_MAX_WORKERS;
constexpr int WARPS = THREADS / WARP;
constexpr int REDUCE_BLOCKS = 2; // per multiprocessor: few enough to fit beside a narrow kernel

struct Scheduling {
    int tiles, most_tiles, split_count;
    int warp_totals[WARPS];
    mla_sequence chunk[THREADS];
};

// The sum of `value` over the threads before this one. Adds the block's total to `carried`.
DEVICE int prefix_sum(Scheduling &shared, int value, int &carried) {
    int sum = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        int before = __shfl_up_sync(ALL_LANES, sum, distance);
        sum += lane_id() >= distance ? before : 0;
    }
    if (lane_id() == WARP - 1)
        shared.warp_totals[threadIdx.x / WARP] = sum;
    __syncthreads();
    sum += carried - value;
    for (unsigned warp = 0; warp < WARPS; warp++) {
        sum += warp < threadIdx.x / WARP ? shared.warp_totals[warp] : 0;
        carried += shared.warp_totals[warp];
    }
    return sum;
}

// The first of `count` sequences with a tile at or after `position`; or `count`.
DEVICE int first_reaching(const mla_sequence *sequences, int count, int position) {
    int low = 0;
    while (low < count) {
        int middle = (low + count) / 2;
        if (sequences[middle].start + mla_tiles(sequences[middle].length) > position)
            count = middle;
        else
            low = middle + 1;
    }
    return low;
}

// The lengths are read once, here. Returns this thread's first, which spares it a reload.
DEVICE int copy_lengths(const mla_work &work, Scheduling &shared) {
    int first = 0;
    int tiles = 0;
    int most_tiles = 0;
    for (int index = static_cast<int>(threadIdx.x); index < work.decode.batch; index += THREADS) {
        int length = mla_read_length(&work.decode, index, work.status);
        work.schedule->sequences[index].length = length;
        first = index < THREADS ? length : first;
        tiles += mla_tiles(length);
        most_tiles = max(most_tiles, mla_tiles(length));
    }
    atomicAdd(&shared.tiles, tiles);
    atomicMax(&shared.most_tiles, most_tiles);
    return first;
}

// Keeps the first sequence, and those after it that fit in `room` tiles. Returns how many that is.
DEVICE int truncate_batch(const mla_work &work, Scheduling &shared, int room) {
    __syncthreads();
    shared.tiles = shared.most_tiles = 0;
    int kept = 0;
    for (int base = 0, carried = 0; carried <= room; base += THREADS) {
        int index = base + static_cast<int>(threadIdx.x);
        int tiles =
            index < work.decode.batch ? mla_tiles(work.schedule->sequences[index].length) : 0;
        bool fits = (prefix_sum(shared, tiles, carried) + tiles <= room && tiles) || index == 0;
        if (fits) {
            atomicAdd(&shared.tiles, tiles);
            atomicMax(&shared.most_tiles, tiles);
        }
        kept += __syncthreads_count(fits);
    }
    if (threadIdx.x == 0 && kept < work.decode.batch) {
        work.schedule->sequences[kept].start = INT32_MAX / 2; // beyond every worker's tiles
        *work.sequences_left = work.decode.batch - kept;
    }
    return kept;
}

// Prefetches the start of the page table. That is all of it for small batches, where one more trip
// to memory would show.
DEVICE void prefetch_page_table(const mla_decode &decode) {
    int pages = decode.longest / decode.cache.page_size;
    int lines = (pages + 31) / 32;
    int me = static_cast<int>(threadIdx.x);
    if (me < int64_t{lines} * decode.batch)
        prefetch_line(lines_at(&decode.page_table, me / lines, me % lines * 32, 0));
}

// A thread handles one sequence of each chunk of THREADS sequences, and one worker.
__global__
__launch_bounds__(THREADS) void mla_schedule_kernel(const __grid_constant__ mla_work work) {
    __shared__ Scheduling shared;
    let_next_kernel_start();
    prefetch_page_table(work.decode);
    shared.tiles = shared.most_tiles = shared.split_count = 0;
    __syncthreads();
    int first_length = copy_lengths(work, shared);
    __syncthreads();

    mla_schedule &schedule = *work.schedule;
    int me = static_cast<int>(threadIdx.x);
    int room = MLA_MOST_TILES_PER_WORKER * work.workers;
    int batch = shared.tiles > room && work.sequences_left ? truncate_batch(work, shared, room)
                                                           : work.decode.batch;
    mla_line line = mla_line_for(batch, shared.tiles, shared.most_tiles, work.workers);
    mla_segment segment = {-1};
    for (int base = 0, carried = 0; base < batch; base += THREADS) {
        int count = min(THREADS, batch - base);
        int length = base && me < count ? schedule.sequences[base + me].length : first_length;
        mla_sequence mine = {prefix_sum(shared, mla_room(line, length), carried), length};
        shared.chunk[me] = mine;
        if (me < count) {
            schedule.sequences[base + me] = mine;
            mla_split split = mla_split_of(base + me, mine, line.tiles_per_worker);
            if (split.first_worker != split.last_worker)
                schedule.splits[atomicAdd(&shared.split_count, 1)] = split;
        }
        __syncthreads();
        int found = me < work.workers
                        ? first_reaching(shared.chunk, count, me * line.tiles_per_worker)
                        : count;
        if (segment.sequence < 0 && found < count)
            segment = mla_segment_of(base + found, shared.chunk[found], me, line.tiles_per_worker);
    }
    schedule.first_segments[me] = segment;
    schedule.tiles_per_worker = line.tiles_per_worker;
    schedule.split_count = shared.split_count;
}

// A weighted mean of four channels, in which a partial result's weight is 2^lse.
struct Mean {
    float row_max = NO_LOGIT, total = 0;
    float4 sums = {};

    DEVICE void add(float their_max, float their_total, float4 theirs) {
        float new_max = fmaxf(row_max, their_max);
        float a = exp2_fast(row_max - new_max);
        float b = exp2_fast(their_max - new_max);
        row_max = new_max;
        total = a * total + b * their_total;
        sums = {a * sums.x + b * theirs.x, a * sums.y + b * theirs.y, a * sums.z + b * theirs.z,
                a * sums.w + b * theirs.w};
    }

    DEVICE void add_from_lane(int mask) {
        auto other = [=](float value) { return __shfl_xor_sync(ALL_LANES, value, mask); };
        add(other(row_max), other(total),
            {other(sums.x), other(sums.y), other(sums.z), other(sums.w)});
    }
};

// Reduces one lane group's share of the partial results. Several are loaded before any is used.
DEVICE Mean reduce_partials(const mla_work &work, mla_split split, int row, int channel,
                            int lane_group, int lane_groups) {
    constexpr int AT_ONCE = 4;
    Mean mean;
    for (int next = split.first_worker + lane_group; next <= split.last_worker;
         next += AT_ONCE * lane_groups) {
        float lse[AT_ONCE];
        float4 out[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            int worker = next + i * lane_groups;
            int at = partial_row(work, worker, worker == split.first_worker, row);
            bool exists = worker <= split.last_worker;
            lse[i] = exists ? work.partial_lse[at] : -INFINITY;
            out[i] = exists
                         ? *reinterpret_cast<float4 *>(work.partial_out + at * MLA_LATENT + channel)
                         : float4{};
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            mean.add(lse[i], 1, out[i]);
    }
    return mean;
}

template <bsk_dtype Type>
DEVICE uint2 pack_scaled(float4 values, float factor) {
    return {pack_pair<Type>(values.x * factor, values.y * factor),
            pack_pair<Type>(values.z * factor, values.w * factor)};
}

// A warp takes some channels of one row. With few rows each has many partial results, so a warp
// takes fewer channels and its lanes divide the partial results among them. The schedule is
// complete before this kernel starts, so only the partial results need waiting for.
__global__
__launch_bounds__(THREADS,
                  2 * REDUCE_BLOCKS) void mla_reduce_kernel(const __grid_constant__ mla_work work) {
    int rows = work.schedule->split_count * work.rows;
    int warps = static_cast<int>(gridDim.x) * WARPS;
    int lane_groups = 1;
    while (lane_groups < 16 && rows * 4 * lane_groups * 2 <= warps)
        lane_groups *= 2;
    int lanes = WARP / lane_groups;
    int row_warps = MLA_LATENT / 4 / lanes;
    int first = warp_id() * static_cast<int>(gridDim.x) + static_cast<int>(blockIdx.x);
    if (first == 0) // one warp must wait, or this kernel could end before attention does
        wait_for_previous_kernel();
    for (int item = first; item < rows * row_warps; item += warps) {
        mla_split split = work.schedule->splits[item / row_warps / work.rows];
        int row = item / row_warps % work.rows;
        int channel = (item % row_warps * lanes + lane_id() % lanes) * 4;
        char *out = row_of(work, work.decode.out, split.sequence, row);
        wait_for_previous_kernel();
        Mean mean = reduce_partials(work, split, row, channel, lane_id() / lanes, lane_groups);
        for (int mask = lanes; mask < WARP; mask *= 2)
            mean.add_from_lane(mask);
        if (lane_id() >= lanes)
            continue;
        float factor = normaliser(mean.total);
        reinterpret_cast<uint2 *>(out)[channel / 4] =
            work.decode.dtype == BSK_F16 ? pack_scaled<BSK_F16>(mean.sums, factor)
                                         : pack_scaled<BSK_BF16>(mean.sums, factor);
        if (channel == 0 && work.decode.lse.data)
            *final_lse(work, split.sequence, row) = (mean.row_max + __log2f(mean.total)) * LN_2;
    }
}

const kernel kernels[] = {kernel_of(mla_schedule_kernel, THREADS),
                          kernel_of(mla_reduce_kernel, THREADS)};

} // namespace

const kernel_set mla_split_kernels = {kernels, COUNT_OF(kernels), false};

bool mla_launch_schedule(const gpu_context *context, const mla_work *work, error *error) {
    return gpu_launch(context, &kernels[0], {1}, work, error);
}

bool mla_launch_reduce(const gpu_context *context, const mla_work *work, error *error) {
    return gpu_launch(context, &kernels[1],
                      {context->gpu->multiprocessors * REDUCE_BLOCKS, 0, true}, work, error);
}
