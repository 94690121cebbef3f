/* Packed weights. Names, handles, models and jobs hold a weight. */
#pragma once

#include "daemon/core/allocation.h"
#include "daemon/core/session.h"
#include "kernels/ops/gemm/variant.h"

/* Taken only if the daemon has a descriptor store. No client learns them. */
struct weight_checksums {
    uint64_t key, data, tables;
};

struct weight {
    struct placement placement;
    /* Owns the copy of its tables that the daemon's kernels read, which no client can map. */
    struct release release;
    struct packed_weight packed;
    struct weight_checksums checksums;
    struct tuning tuning;                   /* for later handles */
    int64_t block_rows, block_cols, blocks; /* as its creator gave them */
    bool drops_zeros;                       /* as its creator asked */
    uint64_t id;
    struct device *device;
    struct quota_charges charges; /* its account is the owner */
    char *name;                   /* NULL if it never had one, or has lost it */
    char *former_name;            /* the one that it has lost */
    size_t model_name_bytes;      /* of its name: the model whose next version removes it, if any */
    struct model *model;          /* the current version that it is in, or NULL */
    bool shared;
    uint32_t handle_count;
    struct list handles;
    struct list mappings; /* those of its handles that are mapped */
    int references;
};

/* Starts with one reference, and no memory. */
bool weight_new(struct device *device, struct account *owner, struct weight **weight,
                struct error *error);
void weight_unref(struct weight *weight);

/* A client that maps the weight could change its tables, so the daemon's kernels read a copy. */
bool weight_copy_tables(struct weight *weight, const void *tables, size_t bytes,
                        struct error *error);

/* Once it is packed: counts it, and puts it in the core's table. */
bool weight_list(struct weight *weight, uint64_t id, struct error *error);

/* Takes `name`, which may be NULL. */
void weight_set_former_name(struct weight *weight, char *name);

static inline bool weight_trusts_users(const struct weight *weight) {
    return weight->placement.allocation->trusts_users;
}

/* One that trusts other users is always shared. */
static inline void weight_share(struct weight *weight, bool shared) {
    weight->shared = shared || weight_trusts_users(weight);
}

bool weight_may_change(const struct weight *weight, const struct account *account);
bool weight_is_visible(const struct weight *weight, const struct account *account);
bool weight_check_visible(const struct weight *weight, const struct account *account,
                          struct error *error);
