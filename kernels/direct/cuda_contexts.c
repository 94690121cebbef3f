#include "kernels/direct/cuda_contexts.h"

#include <stdlib.h>

/* Each block of scratch memory is at least twice the one before, up to GPU_MOST_SCRATCH_BYTES. */
enum { LEAST_BLOCK_BYTES = 2 << 20, MOST_BLOCKS = 10 };

struct stream_context {
    struct gpu_context gpu;
    struct stream_context *older;

    /* Whom it is for. These change only while it has no thread. */
    uint64_t id; /* as in struct direct_stream */
    bool is_graphs;
    atomic_int
        threads; /* that have entered, or are waiting to. It rises with the list's lock held */
    atomic_bool graph_lives; /* CUDA clears it */

    pthread_mutex_t lock;      /* held by the thread that has entered */
    cudaEvent_t last_launch;   /* outside a graph */
    struct table weights;      /* that its graph uses */
    char *blocks[MOST_BLOCKS]; /* the last is in use. Earlier launches may need the others */
    int block_count;
    size_t block_bytes; /* of the last */
};

static struct stream_context *context_of(const struct gpu_context *gpu) {
    return CONTAINER_OF(gpu, struct stream_context, gpu);
}

static bool give_scratch(const struct gpu_context *gpu, size_t bytes, char **memory,
                         struct error *error) {
    struct stream_context *context = context_of(gpu);
    if (!gpu_check_scratch(bytes, error))
        return false;
    if (!context->block_count || bytes > context->block_bytes) {
        int64_t wanted = max64((int64_t)bytes, max64(2 * (int64_t)context->block_bytes, 1));
        size_t grown = (size_t)min64(round_up(wanted, LEAST_BLOCK_BYTES), GPU_MOST_SCRATCH_BYTES);
        if (!gpu_check(cudaMalloc((void **)&context->blocks[context->block_count], grown),
                       "allocate scratch memory", error))
            return false;
        context->block_count++;
        context->block_bytes = grown;
    }
    *memory = context->blocks[context->block_count - 1];
    return true;
}

static void destroy(struct stream_context *context) {
    while (context->block_count)
        cudaFree(context->blocks[--context->block_count]);
    cudaFree(context->gpu.counters);
    if (context->last_launch)
        cudaEventDestroy(context->last_launch);
    free(context);
}

/*
 * Streams share hardware queues, so `setup` can be held up behind any other. Only a capture, which
 * would record the clearing and not do it, waits for that.
 */
static bool clear_counters(const struct stream_contexts *contexts,
                           const struct direct_stream *stream, unsigned *counters,
                           struct error *error) {
    cudaStream_t clearer = stream->graph ? contexts->setup : stream->handle;
    return gpu_check(cudaMemsetAsync(counters, 0, GPU_COUNTER_BYTES, clearer), "clear counters",
                     error) &&
           (!stream->graph || gpu_check(cudaStreamSynchronize(clearer), "clear counters", error));
}

static bool create(struct stream_contexts *contexts, const struct direct_stream *stream,
                   struct stream_context **context, struct error *error) {
    struct stream_context *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    *made = (struct stream_context){{contexts->gpu, .scratch = give_scratch},
                                    contexts->newest,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!gpu_check(cudaEventCreateWithFlags(&made->last_launch, cudaEventDisableTiming),
                   "create an event", error) ||
        !gpu_check(cudaMalloc((void **)&made->gpu.counters, GPU_COUNTER_BYTES), "allocate counters",
                   error) ||
        !clear_counters(contexts, stream, made->gpu.counters, error)) {
        destroy(made);
        return false;
    }
    *context = contexts->newest = made;
    return true;
}

bool stream_contexts_start(struct stream_contexts *contexts, const struct gpu *gpu,
                           struct error *error) {
    *contexts = (struct stream_contexts){gpu, .lock = PTHREAD_MUTEX_INITIALIZER};
    return gpu_check(cudaStreamCreateWithFlags(&contexts->setup, cudaStreamNonBlocking),
                     "create a stream", error);
}

void stream_contexts_stop(struct stream_contexts *contexts) {
    for (struct stream_context *context; (context = contexts->newest);) {
        contexts->newest = context->older;
        destroy(context);
    }
    if (contexts->setup)
        cudaStreamDestroy(contexts->setup);
}

/* ---- With the list's lock held ---- */

static bool is_for(const struct stream_context *context, const struct direct_stream *stream) {
    return context->id == stream->id &&
           (stream->graph ? context->graph_lives && context->gpu.stream == stream->handle
                          : !context->is_graphs);
}

/* An event that was never recorded counts as complete. */
static bool is_idle(const struct stream_context *context) {
    if (context->threads || context->graph_lives)
        return false;
    if (cudaEventQuery(context->last_launch) == cudaSuccess)
        return true;
    cudaGetLastError(); /* or the program would find it and take it for its own */
    return false;
}

/* A graph may live for ever, so it does not take over the memory that a stream has built up. */
static bool find_or_create(struct stream_contexts *contexts, const struct direct_stream *stream,
                           struct stream_context **found, struct error *error) {
    bool is_graphs = stream->graph != NULL;
    for (*found = contexts->newest; *found; *found = (*found)->older)
        if (is_for(*found, stream))
            return true;
    for (*found = contexts->newest;
         *found && !((*found)->is_graphs == is_graphs && is_idle(*found));)
        *found = (*found)->older;
    if (!*found && !create(contexts, stream, found, error))
        return false;
    struct stream_context *context = *found;
    mapped_weights_put_back(&context->weights);
    context->id = stream->id;
    context->gpu.stream = stream->handle;
    context->is_graphs = context->graph_lives = is_graphs;
    return !is_graphs || stream->watch_graph(stream, &context->graph_lives, error);
}

/* Takes out one block that an idle context can do without, or gives NULL. A stream keeps its last.
 */
static char *take_spare_block(struct stream_context *context) {
    if (context->block_count <= !context->is_graphs || !is_idle(context))
        return NULL;
    char *oldest = context->blocks[0];
    memmove((void *)context->blocks, (void *)(context->blocks + 1),
            (size_t)--context->block_count * sizeof(char *));
    context->block_bytes = context->block_count ? context->block_bytes : 0;
    return oldest;
}

/* ---- Without it ---- */

static void unlock(struct stream_context *context) {
    pthread_mutex_unlock(&context->lock);
    context->threads--;
}

static bool keep_weights(struct stream_context *context, const struct table *weights,
                         struct error *error) {
    for (const struct table_entry *entry = weights->entries;
         entry < weights->entries + weights->count; entry++) {
        if (table_find(&context->weights, entry->key))
            continue;
        if (!table_insert(&context->weights, entry->key, entry->value, error))
            return false;
        ((struct mapped_weight *)entry->value)->users++;
    }
    return true;
}

bool stream_contexts_enter(struct stream_contexts *contexts, const struct direct_stream *stream,
                           const struct table *weights, const struct gpu_context **context,
                           struct error *error) {
    struct stream_context *found;
    pthread_mutex_lock(&contexts->lock);
    bool ok = find_or_create(contexts, stream, &found, error);
    if (ok)
        found->threads++;
    pthread_mutex_unlock(&contexts->lock);
    if (!ok)
        return false;
    pthread_mutex_lock(&found->lock);
    if (found->is_graphs && !keep_weights(found, weights, error)) {
        unlock(found);
        return false;
    }
    *context = &found->gpu;
    return true;
}

bool stream_contexts_leave(const struct gpu_context *context, struct error *error) {
    struct stream_context *own = context_of(context);
    bool ok = own->is_graphs || gpu_check(cudaEventRecord(own->last_launch, context->stream),
                                          "record an event", error);
    unlock(own);
    return ok;
}

static struct stream_context *newest_of(struct stream_contexts *contexts) {
    pthread_mutex_lock(&contexts->lock);
    struct stream_context *newest = contexts->newest;
    pthread_mutex_unlock(&contexts->lock);
    return newest;
}

/* cudaFree() waits for the device, so no lock is held meanwhile. */
bool stream_contexts_trim(struct stream_contexts *contexts) {
    bool some_graph_lives = false;
    for (struct stream_context *context = newest_of(contexts); context;) {
        pthread_mutex_lock(&contexts->lock);
        bool is_unused = !context->threads && !context->graph_lives;
        char *spare = is_unused ? take_spare_block(context) : NULL;
        if (is_unused)
            mapped_weights_put_back(&context->weights);
        some_graph_lives |= !is_unused && context->is_graphs;
        pthread_mutex_unlock(&contexts->lock);
        if (spare)
            cudaFree(spare);
        else
            context = context->older;
    }
    return !some_graph_lives;
}

void stream_contexts_wait(struct stream_contexts *contexts) {
    for (struct stream_context *context = newest_of(contexts); context; context = context->older)
        cudaEventSynchronize(context->last_launch);
}
