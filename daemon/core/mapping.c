#include "daemon/core/mapping.h"

#include "daemon/core/handle.h"
#include "kernels/formats/layout.h"

#include <stdlib.h>

/* Whoever has the descriptor can ask the NVIDIA driver for write access. */
static bool check_may_map(const struct weight *weight, const struct account *account,
                          struct error *error) {
    if (!account->rights[RIGHT_DIRECT])
        return fail(error, BSK_DENIED, "the daemon's configuration has direct = no for user %u",
                    account->uid);
    return weight_may_change(weight, account) || weight_trusts_users(weight) ||
           fail(
               error, BSK_DENIED,
               "the weight belongs to user %u, and whoever maps a weight could change it; its "
               "owner can allow "
               "that by loading it with --trust-users, trust_users=True or BSK_WEIGHT_TRUSTS_USERS",
               weight->charges.account->uid);
}

static bool check_layout(uint32_t layout, struct error *error) {
    return layout == LAYOUT_VERSION ||
           fail(error, BSK_UNSUPPORTED,
                "this process's kernels read version %u of the weights' layout, but "
                "bskd " BSK_VERSION
                " packs version %d; for direct mode, install the daemon's version of bsk here",
                layout, LAYOUT_VERSION);
}

static bool find_mappable(const struct session *session, uint64_t id, struct handle **handle,
                          struct error *error) {
    return handle_find(session, id, handle, error) &&
           check_may_map((*handle)->weight, session->account, error);
}

struct description {
    Wire__Mapping message;
    struct packed_weight packed;
    char *choices[TUNING_CLASSES];
};

static Wire__Mapping *describe(const struct handle *handle, struct description *storage) {
    struct placement placement = handle->weight->placement;
    struct allocation *allocation = placement.allocation;
    weight_describe(&handle->weight->packed, &storage->packed);
    for (int i = 0; i < TUNING_CLASSES; i++)
        storage->choices[i] = (char *)tuning_choice(&handle->tuning, i);
    storage->message = (Wire__Mapping){MESSAGE(mapping),
                                       allocation_id(allocation),
                                       allocation->bytes,
                                       placement.offset,
                                       {sizeof storage->packed, (uint8_t *)&storage->packed},
                                       TUNING_CLASSES,
                                       storage->choices,
                                       handle->origin.model_handle};
    return &storage->message;
}

bool mapping_grant(struct request request, const Wire__MapWeight *message, struct error *error) {
    struct handle *handle;
    struct description storage;
    if (!find_mappable(request.session, message->handle, &handle, error) ||
        !check_layout(message->layout, error))
        return false;
    handle_set_mapped(handle, true);
    request_answer_with(request, &REPLY(MAPPING, mapping, describe(handle, &storage)),
                        handle->weight->placement.allocation->release.memory.fd);
    return true;
}

bool mapping_end(struct request request, uint64_t id, struct error *error) {
    struct handle *handle;
    if (!handle_find(request.session, id, &handle, error))
        return false;
    handle_set_mapped(handle, false);
    request_succeed(request);
    return true;
}

static bool find_all_mappable(const struct session *session, const uint64_t *ids, size_t count,
                              struct handle **handles, struct error *error) {
    if (count > PROTOCOL_MAX_MAPPINGS)
        return fail(error, BSK_LIMIT, "a request has at most %d mappings, not %zu",
                    PROTOCOL_MAX_MAPPINGS, count);
    for (size_t i = 0; i < count; i++)
        if (!find_mappable(session, ids[i], &handles[i], error))
            return false;
    return true;
}

bool mappings_describe(struct request request, const Wire__DescribeMappings *message,
                       struct error *error) {
    struct handle *handles[PROTOCOL_MAX_MAPPINGS];
    Wire__Mapping *list[PROTOCOL_MAX_MAPPINGS];
    if (!find_all_mappable(request.session, message->handles, message->n_handles, handles, error) ||
        !check_layout(message->layout, error))
        return false;
    struct description *storage = malloc(PROTOCOL_MAX_MAPPINGS * sizeof *storage);
    if (!storage)
        return fail_no_memory(error);
    for (size_t i = 0; i < message->n_handles; i++)
        list[i] = describe(handles[i], &storage[i]);
    Wire__Mappings mappings = {MESSAGE(mappings), message->n_handles, list};
    request_answer(request, &REPLY(MAPPINGS, mappings, &mappings));
    free(storage);
    return true;
}

/* The new ones go first, so that an allocation on both sides never seems to be unmapped. */
bool mappings_move(struct request request, const Wire__MoveMappings *message, struct error *error) {
    struct handle *from[PROTOCOL_MAX_MAPPINGS];
    struct handle *to[PROTOCOL_MAX_MAPPINGS];
    if (!find_all_mappable(request.session, message->from, message->n_from, from, error) ||
        !find_all_mappable(request.session, message->to, message->n_to, to, error))
        return false;
    for (size_t i = 0; i < message->n_to; i++)
        handle_set_mapped(to[i], true);
    for (size_t i = 0; i < message->n_from; i++)
        handle_set_mapped(from[i], false);
    request_succeed(request);
    return true;
}
