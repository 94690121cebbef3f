// A block (rows.cuh) has one choice at a time.
#include "kernels/common/warm_icache.cuh"
#include "kernels/ops/grouped_gemm/rows.cuh"
#include "kernels/ops/moe/activate.h"
#include "kernels/ops/moe/moe.h"

namespace {

constexpr int BLOCKS = 8; // on a multiprocessor

struct Job {
    matrix bias, inner;
    struct glu glu;
    bool interleaved;
};

struct Work {
    struct choices choices;
    Spans spans;
    matrix sums;
    gathered to;
    bool gathers;
    Job jobs[MERGED_JOBS];
};

// One choice's activations.
template <bsk_dtype Sums>
class Activations {
  public:
    DEVICE Activations(const Work &work, const Job &job, sorted_choice sorted)
        : sums(work.sums), job(job), sorted(sorted), width(work.to.depth) {
    }

    // Rounded to the type of `inner`, with zeros past the end.
    DEVICE Run operator()(int col) const {
        int first = job.interleaved ? 2 * col : col;
        int second = first + (job.interleaved ? RUN : width);
        auto stored = StoredRun<Sums>::load(sums, sorted.row, first);
        Run up = second % RUN ? load_unaligned(second)
                              : StoredRun<Sums>::load(sums, sorted.row, second).widened();
        Run gate = stored.widened();
        if (Sums == BSK_F32 && job.bias.data) {
            Line bias(job.bias, 0, sorted.expert, 2 * width);
            gate += bias.load(first);
            up += bias.load(second);
        }
        if (job.interleaved)
            separate(gate, up);
        Run run = job.glu.activation == BSK_SILU ? activated(BSK_SILU, gate, up)
                                                 : activated(job.glu.activation, gate, up);
#pragma unroll
        for (int i = 0; i < RUN; i++)
            run.values[i] = i < width - col ? run[i] : 0;
        return job.inner.dtype == BSK_F16 ? StoredRun<BSK_F16>::of(run).widened()
                                          : StoredRun<BSK_BF16>::of(run).widened();
    }

  private:
    const matrix &sums;
    const Job &job;
    sorted_choice sorted;
    int width;

    DEVICE Run load_unaligned(int col) const {
        using Bits = std::conditional_t<Sums == BSK_F32, uint32_t, uint16_t>;
        const Bits *row = reinterpret_cast<const Bits *>(sums.data) + sorted.row * sums.row_stride;
        Run run;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            Bits bits = __ldcg(row + min(col + i, 2 * width - 1));
            run.values[i] = load_as<Sums>(reinterpret_cast<const char *>(&bits));
        }
        return run;
    }

    // Two runs in which the gate and up alternate become a run of each.
    static DEVICE void separate(Run &gate, Run &up) {
        const Run both[] = {gate, up};
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            gate.values[i] = both[2 * i / RUN][2 * i % RUN];
            up.values[i] = both[2 * i / RUN][2 * i % RUN + 1];
        }
    }

    DEVICE Run activated(bsk_activation activation, const Run &gate, const Run &up) const {
        glu glu = job.glu;
        glu.activation = activation;
        Run run;
#pragma unroll
        for (int i = 0; i < RUN; i++)
            run.values[i] = glu_apply(glu, gate[i], up[i]);
        return run;
    }
};

// In the first pass of warm_icache(), the sums are not ready, and nothing is stored.
template <bsk_dtype Sums>
DEVICE void activate_choice(const Work &work, int index, sorted_choice sorted, bool real_pass) {
    RowChoices choice = choices_of(work.choices, index, false);
    const Job &job = work.jobs[choice.job];
    Activations<Sums> activations(work, job, sorted);
    if (work.gathers)
        return write_gathered(work.to, work.spans, activations, [&](auto write) {
            if (real_pass)
                write(sorted.row);
        });
    work.spans.for_each_run([&](int col) {
        if (real_pass && col < work.spans.end)
            Line(job.inner, choice.token, choice.slot, work.spans.end).store(col, activations(col));
    });
}

DEVICE sorted_choice sorted_at(const Work &work, int index) {
    return index < work.choices.count ? load_past_l1(&work.choices.sorted[index])
                                      : sorted_choice{0, SKIPPED};
}

#if __CUDA_ARCH__ >= 900
constexpr int LEAST_BLOCKS = BLOCKS;
#else
constexpr int LEAST_BLOCKS = BLOCKS - 1; // or it would spill registers
#endif

template <bsk_dtype Sums>
__global__ __launch_bounds__(ROW_THREADS,
                             LEAST_BLOCKS) void activate_rows(const __grid_constant__ Work work) {
    let_next_kernel_start();
    int step = static_cast<int>(gridDim.x) / work.spans.blocks;
    sorted_choice first = sorted_at(work, work.spans.row());
    warm_icache(
        [&](bool real_pass) {
            if (real_pass)
                wait_for_previous_kernel();
            sorted_choice next = first;
            for (int index = work.spans.row(); index < work.choices.count; index += step) {
                sorted_choice sorted = next;
                next = sorted_at(work, index + step);
                if (sorted.expert != SKIPPED)
                    activate_choice<Sums>(work, index, sorted, real_pass);
            }
        },
        step == work.choices.count &&
            work.spans.end - work.spans.first <= 2 * work.spans.blocks * ROW_SPAN);
}

const kernel kernels[] = {kernel_of(activate_rows<BSK_F16>, ROW_THREADS),
                          kernel_of(activate_rows<BSK_BF16>, ROW_THREADS),
                          kernel_of(activate_rows<BSK_F32>, ROW_THREADS)};

} // namespace

const kernel_set activate_kernels = {kernels, COUNT_OF(kernels), false};

bool pass_activate(const pass *pass, range cols, bool gathers, error *error) {
    const moe *first = moe_of(&pass->launch, 0);
    const gpu &gpu = *pass->context->gpu;
    int rows = pass->choices.count;
    Work work = {pass->choices, Spans(gpu, rows, cols), pass_sums(pass, &first->gate_up),
                 pass_x(pass, &first->down), gathers};
    for (int i = 0; i < pass->launch.count; i++) {
        const moe *job = moe_of(&pass->launch, i);
        work.jobs[i] = {bias_after_gemm(pass, &job->gate_up), job->down.x, job->glu,
                        job->interleaved};
    }
    return gpu_launch(pass->context, &kernel_for_sums(kernels, *pass),
                      work.spans.grid_for(min64(rows, BLOCKS * gpu.multiprocessors)), &work, error);
}
