// The kernels on either side of attention: one block writes each job's schedule (schedule.h), and
// afterwards a grid reduces the partial results of the sequences that were split.
#include "kernels/common/scan.cuh"
#include "kernels/ops/mla_decode/work.cuh"

namespace {

constexpr int THREADS = MLA_MAX_WORKERS;
constexpr int WARPS = THREADS / WARP;
constexpr int REDUCE_BLOCKS = 2; // per multiprocessor: few enough to fit beside a narrow kernel

struct Scheduling {
    int tiles, most_tiles, split_count;
    int warp_totals[WARP];
    mla_sequence some[THREADS];
};

// The sum of `value` over the threads before this one. Adds the block's total to `carried`.
DEVICE int prefix_sum(Scheduling &shared, int value, int &carried) {
    int total;
    int sum = carried + block_scan<THREADS>(value, shared.warp_totals, total);
    carried += total;
    return sum;
}

// The first of `count` sequences that ends after `position`; or `count`. `size` takes a length.
template <class Size>
DEVICE int first_reaching(const mla_sequence *sequences, int count, int position, Size size) {
    int low = 0;
    while (low < count) {
        int middle = (low + count) / 2;
        if (sequences[middle].start + size(sequences[middle].length) > position)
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
    for (int index = static_cast<int>(threadIdx.x); index < work.decode.sequences;
         index += THREADS) {
        int length = mla_read_length(&work.decode, index, work.status);
        work.sequences[index].length = length;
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
        int tiles = index < work.decode.sequences ? mla_tiles(work.sequences[index].length) : 0;
        bool fits = (prefix_sum(shared, tiles, carried) + tiles <= room && tiles) || index == 0;
        if (fits) {
            atomicAdd(&shared.tiles, tiles);
            atomicMax(&shared.most_tiles, tiles);
        }
        kept += __syncthreads_count(fits);
    }
    if (threadIdx.x == 0 && kept < work.decode.sequences) {
        work.sequences[kept].start = INT32_MAX / 2; // beyond every worker's tiles
        *work.sequences_left = work.decode.sequences - kept;
    }
    return kept;
}

// Prefetches the start of the page table. That is all of it for small batches, where one more trip
// to memory would show.
DEVICE void prefetch_page_table(const mla_decode &decode) {
    int pages = decode.table.longest / decode.cache.page_size;
    int lines = (pages + 31) / 32;
    int me = static_cast<int>(threadIdx.x);
    if (!decode.is_sparse && me < int64_t{lines} * decode.sequences)
        prefetch_line(lines_at(&decode.table.pages, me / lines, me % lines * 32, 0));
}

// A thread handles one of each THREADS sequences, and one worker, whose first segment it returns.
DEVICE mla_segment balance(const mla_work &work, Scheduling &shared) {
    int first_length = copy_lengths(work, shared);
    __syncthreads();

    mla_schedule &schedule = *work.schedule;
    int me = static_cast<int>(threadIdx.x);
    int room = MLA_MOST_TILES_PER_WORKER * work.workers;
    int batch = shared.tiles > room && work.sequences_left ? truncate_batch(work, shared, room)
                                                           : work.decode.sequences;
    mla_line line = mla_line_for(batch, shared.tiles, shared.most_tiles, work.workers);
    mla_segment segment = {-1};
    for (int base = 0, carried = 0; base < batch; base += THREADS) {
        int count = min(THREADS, batch - base);
        int length = base && me < count ? work.sequences[base + me].length : first_length;
        mla_sequence mine = {prefix_sum(shared, mla_room(line, length), carried), length};
        shared.some[me] = mine;
        if (me < count) {
            work.sequences[base + me] = mine;
            mla_split split = mla_split_of(base + me, mine, line.tiles_per_worker);
            if (split.first != split.last)
                schedule.splits[atomicAdd(&shared.split_count, 1)] = split;
        }
        __syncthreads();
        int found = me < work.workers ? first_reaching(
                                            shared.some, count, me * line.tiles_per_worker,
                                            [](int its) { return mla_tiles(its); })
                                      : count;
        if (segment.sequence < 0 && found < count)
            segment = mla_segment_of(base + found, shared.some[found], me, line.tiles_per_worker);
    }
    schedule.tiles_per_worker = line.tiles_per_worker;
    return segment;
}

// A thread handles one sequence, and then some chunks. The first of those starts its worker.
DEVICE mla_segment cut_into_chunks(const mla_work &work, Scheduling &shared) {
    int me = static_cast<int>(threadIdx.x);
    int sequences = work.decode.sequences;
    int length = me < sequences ? mla_read_length(&work.decode, me, work.status) : 0;
    int own = me < sequences ? mla_chunks(length, work.rows) : 0;
    int chunks = 0;
    int start = prefix_sum(shared, own, chunks);
    shared.some[me] = {start, length};
    if (own > 1)
        work.schedule->splits[atomicAdd(&shared.split_count, 1)] = {me, start, start + own - 1};
    __syncthreads();
    mla_segment first = {};
    for (int index = me; index < chunks; index += THREADS) {
        // The last sequence that starts at or before it.
        int found = first_reaching(shared.some, sequences, index, [](int) { return 0; }) - 1;
        mla_segment chunk = mla_chunk_of(found, shared.some[found], index, work.rows);
        work.chunks[index] = chunk;
        first = index == me ? chunk : first;
    }
    work.schedule->chunk_count = chunks;
    return first;
}

template <int Room>
__global__
__launch_bounds__(THREADS) void mla_schedule_kernel(const __grid_constant__ Works<Room> works) {
    __shared__ Scheduling shared;
    const mla_work &work = works.jobs[Room > 1 ? blockIdx.x : 0];
    let_next_kernel_start();
    prefetch_page_table(work.decode);
    shared.tiles = shared.most_tiles = shared.split_count = 0;
    __syncthreads();
    wait_for_previous_kernel();
    work.schedule->first_segments[threadIdx.x] =
        work.chunks ? cut_into_chunks(work, shared) : balance(work, shared);
    work.schedule->split_count = shared.split_count;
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
    for (int next = split.first + lane_group; next <= split.last; next += AT_ONCE * lane_groups) {
        float lse[AT_ONCE];
        float4 out[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            int term = next + i * lane_groups;
            int partial = work.chunks ? term : mla_partial_index(term, term == split.first);
            int at = partial * work.rows + row;
            bool exists = term <= split.last;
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

// With few rows each has many partial results, so a warp takes fewer channels, and groups of its
// lanes divide the partial results among them. That decides the order of the sum.
DEVICE int lane_groups_for(const mla_work &work, int rows, int warps) {
    if (work.chunks)
        return work.rows > MLA_NARROW_ROWS ? 2 : 8;
    int lane_groups = 1;
    while (lane_groups < 16 && rows * 4 * lane_groups * 2 <= warps)
        lane_groups *= 2;
    return lane_groups;
}

// A warp takes some channels of one row, and the jobs have equally many blocks. The schedule is
// complete before this kernel starts, so only the partial results need waiting for.
template <int Room>
__global__ __launch_bounds__(THREADS, 2 * REDUCE_BLOCKS) void mla_reduce_kernel(
    const __grid_constant__ Works<Room> works) {
    int jobs = Room > 1 ? works.count : 1;
    int blocks = static_cast<int>(gridDim.x) / jobs;
    const mla_work &work = works.jobs[static_cast<int>(blockIdx.x) % jobs];
    int rows = work.schedule->split_count * work.rows;
    int warps = blocks * WARPS;
    int lane_groups = lane_groups_for(work, rows, warps);
    int lanes = WARP / lane_groups;
    int row_warps = MLA_LATENT / 4 / lanes;
    int first = warp_id() * blocks + static_cast<int>(blockIdx.x) / jobs;
    let_next_kernel_start();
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

const kernel kernels[] = {kernel_of(mla_schedule_kernel<1>, THREADS),
                          kernel_of(mla_schedule_kernel<MERGED_JOBS>, THREADS),
                          kernel_of(mla_reduce_kernel<1>, THREADS),
                          kernel_of(mla_reduce_kernel<MERGED_JOBS>, THREADS)};

} // namespace

const kernel_set mla_split_kernels = {kernels, COUNT_OF(kernels), false};

bool mla_launch_schedule(const gpu_context *context, const mla_works *works, error *error) {
    return gpu_launch(context, &kernels[works->count > 1], {works->count, 0, true}, works, error);
}

bool mla_launch_reduce(const gpu_context *context, const mla_works *works, error *error) {
    int64_t each = ceil_div(int64_t{context->gpu->multiprocessors} * REDUCE_BLOCKS, works->count);
    return gpu_launch(context, &kernels[2 + (works->count > 1)], {each * works->count, 0, true},
                      works, error);
}
