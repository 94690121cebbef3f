#include "daemon/core/packing.h"

#include "daemon/backend/memfd.h"
#include "daemon/core/chore.h"
#include "daemon/core/name.h"
#include "daemon/core/operand.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { STAGING_BYTES = 4 << 20 };

/* The source's tensors have no addresses until the memfd is mapped. */
struct description {
    struct weight_source source;
    uint64_t values_offset, row_offsets_offset, columns_offset;
    uint64_t file_bytes;
};

struct packing {
    struct chore chore;
    struct description description;
    struct weight *weight;
    char *name;

    struct weight_sink sink;
    char *staging;
    size_t staged;
    uint64_t uploaded;
};

static bool read_tensor(struct description *description, const char *name,
                        const Wire__Tensor *message, unsigned dtypes, int least_rank, int most_rank,
                        bsk_tensor *tensor, struct error *error) {
    struct operand operand;
    uint64_t end;
    if (message->buffer)
        return fail(error, BSK_UNSUPPORTED, "%s must lie in the request's memfd", name);
    if (!operand_read(name, message, &operand, &end, error) ||
        !operand_expect(&operand, dtypes, least_rank, most_rank, error))
        return false;
    if (end > description->file_bytes)
        description->file_bytes = end;
    *tensor = operand.tensor;
    return true;
}

static bool read_blocks(const Wire__Blocks *blocks, struct description *description,
                        struct error *error) {
    struct weight_source *source = &description->source;
    source->batch = blocks->batch;
    source->rows = blocks->rows;
    source->cols = blocks->cols;
    description->row_offsets_offset = blocks->row_offsets->offset;
    description->columns_offset = blocks->columns->offset;
    const int64_t *block = source->values.shape + 1;
    if (min64(block[0], block[1]) < 1 || max64(block[0], block[1]) > GEMM_MAX_LENGTH)
        return fail(error, BSK_INVALID, "values is %s; a block has 1 to %d rows and columns",
                    tensor_shape(&source->values).text, GEMM_MAX_LENGTH);
    return read_tensor(description, "row_offsets", blocks->row_offsets, DTYPES_INDEX, 1, 1,
                       &source->row_offsets, error) &&
           read_tensor(description, "columns", blocks->columns, DTYPES_INDEX, 1, 1,
                       &source->columns, error);
}

static bool describe(const Wire__CreateWeight *message, struct description *description,
                     struct error *error) {
    *description = (struct description){.source.structure = (bsk_structure)message->structure,
                                        .source.stays_sparse = message->stays_sparse,
                                        .values_offset = message->values->offset,
                                        .file_bytes = 1};
    struct weight_source *source = &description->source;
    bool sparse = source->structure == BSK_BSR;
    if (sparse != (message->blocks != NULL))
        return fail(error, BSK_INVALID, "a BSR weight has block indices, and a dense one has none");
    bool csr = sparse && message->values->n_shape == 1;
    if (!read_tensor(description, "values", message->values, DTYPES_HALF,
                     csr      ? 1
                     : sparse ? 3
                              : 2,
                     3, &source->values, error))
        return false;
    for (; csr && source->values.rank < 3; source->values.rank++)
        source->values.shape[source->values.rank] = 1;
    if (sparse && !read_blocks(message->blocks, description, error))
        return false;
    if (!sparse) {
        const bsk_tensor *values = &source->values;
        source->batch = values->rank == 3 ? values->shape[0] : 1;
        source->rows = values->shape[values->rank - 2];
        source->cols = values->shape[values->rank - 1];
    }
    bool too_small = source->batch < 1 || min64(source->rows, source->cols) < 0;
    if (too_small || source->batch > GEMM_MAX_BATCH ||
        max64(source->rows, source->cols) > GEMM_MAX_LENGTH)
        return fail(error, too_small ? BSK_INVALID : BSK_LIMIT,
                    "a weight is 1 to %d matrices of 0 to %d rows and columns, not %" PRId64
                    " of %" PRId64 "x%" PRId64,
                    GEMM_MAX_BATCH, GEMM_MAX_LENGTH, source->batch, source->rows, source->cols);
    return true;
}

static bool reserve(struct weight_sink *sink, uint64_t bytes, struct error *error) {
    struct weight *weight = CONTAINER_OF(sink, struct packing, sink)->weight;
    struct backend_device *hardware = weight->device->hardware;
    return bill_add(&weight->bill, QUOTA_WEIGHT_MEMORY, bytes, error) &&
           hardware->backend->allocate(hardware, bytes ? bytes : 1, &weight->release.memory, error);
}

static bool flush(struct packing *packing, struct error *error) {
    struct backend_device *hardware = packing->weight->device->hardware;
    char *to = packing->weight->release.memory.data + packing->uploaded;
    size_t bytes = packing->staged;
    packing->uploaded += bytes;
    packing->staged = 0;
    return chore_is_wanted(&packing->chore, error) &&
           hardware->backend->upload(hardware, to, packing->staging, bytes, error);
}

static bool stage(struct weight_sink *sink, const void *bytes, size_t count, struct error *error) {
    struct packing *packing = CONTAINER_OF(sink, struct packing, sink);
    for (size_t done = 0; done < count;) {
        size_t room = STAGING_BYTES - packing->staged;
        size_t step = count - done < room ? count - done : room;
        memcpy(packing->staging + packing->staged, (const char *)bytes + done, step);
        packing->staged += step;
        done += step;
        if (packing->staged == STAGING_BYTES && !flush(packing, error))
            return false;
    }
    return true;
}

static bool pack_mapped(struct packing *packing, char *file, struct error *error) {
    struct weight *weight = packing->weight;
    struct weight_source source = packing->description.source;
    source.values.data = file + packing->description.values_offset;
    source.row_offsets.data = file + packing->description.row_offsets_offset;
    source.columns.data = file + packing->description.columns_offset;
    packing->staging = malloc(STAGING_BYTES);
    bool ok = packing->staging ? weight_pack(&source, &packing->sink, &weight->packed, error) &&
                                     flush(packing, error)
                               : fail_no_memory(error);
    free(packing->staging);
    weight->packed.data = weight->release.memory.data;
    return ok;
}

/* Blocks that share memory cost as much to pack as blocks that do not, so both are charged. */
static uint64_t host_charge(const struct description *description) {
    const struct weight_source *source = &description->source;
    uint64_t block_bytes =
        source->structure == BSK_BSR ? 2 * (uint64_t)tensor_elements(&source->values) : 0;
    return block_bytes > description->file_bytes ? block_bytes : description->file_bytes;
}

static bool pack(struct chore *chore, struct error *error) {
    struct packing *packing = CONTAINER_OF(chore, struct packing, chore);
    struct bill mapped = {.account = packing->weight->bill.account};
    struct memory file;
    bool ok =
        bill_add(&packing->weight->bill, QUOTA_WEIGHTS, 1, error) &&
        bill_add(&mapped, QUOTA_HOST_MEMORY, host_charge(&packing->description), error) &&
        memfd_map(chore->fds.fd[0], NULL, packing->description.file_bytes, PROT_READ, &file, error);
    if (ok) {
        ok = pack_mapped(packing, file.data, error);
        memfd_unmap(&file);
    }
    bill_refund(&mapped);
    return ok;
}

static void finish(struct chore *chore, struct error *error) {
    struct packing *packing = CONTAINER_OF(chore, struct packing, chore);
    struct core *core = chore->request.session->core;
    core_begin_work(core); /* the answer must not end a drain while the weight is still ours */
    if (error->code || !weight_publish(chore->request, packing->weight, packing->name, error)) {
        free(packing->name);
        request_fail(chore->request, error);
    }
    weight_unref(packing->weight);
    free(packing);
    core_end_work(core);
}

static bool prepare(struct packing *packing, const Wire__CreateWeight *message,
                    struct error *error) {
    const struct session *session = packing->chore.request.session;
    if (!describe(message, &packing->description, error) ||
        (message->has_name && !(name_copy(message->name, &packing->name, error) &&
                                weight_may_name(session, packing->name, error))) ||
        !weight_new(session, &packing->weight, error))
        return false;
    struct weight *weight = packing->weight;
    const bsk_tensor *values = &packing->description.source.values;
    weight->shared = message->shared;
    if (message->blocks) {
        weight->blocks = values->shape[0];
        weight->block_rows = values->shape[1];
        weight->block_cols = values->shape[2];
    }
    return true;
}

bool packing_start(struct request request, const Wire__CreateWeight *message, struct frame_fds *fds,
                   struct error *error) {
    if (fds->count != 1)
        return fail(error, BSK_PROTOCOL, "a weight needs 1 descriptor, not %zu", fds->count);
    struct packing *packing = malloc(sizeof *packing);
    if (!packing)
        return fail_no_memory(error);
    *packing = (struct packing){.chore = {.work = pack, .finish = finish, .request = request},
                                .sink = {reserve, stage}};
    if (!prepare(packing, message, error)) {
        free(packing->name);
        free(packing);
        return false;
    }
    chore_start(&packing->chore, &request.session->core->packings, fds);
    return true;
}
