#include "daemon/core/tuning.h"

#include "daemon/core/weight.h"

struct candidates {
    const struct variant *list[VARIANT_MOST];
    size_t count;
};

static void list_candidates(const struct weight *weight, struct candidates *candidates) {
    candidates->count =
        variant_list(&weight->packed, weight->device->hardware->card, candidates->list);
}

bool tuning_is_set(const struct tuning *tuning) {
    bool any = false;
    for (int i = 0; i < TUNING_CLASSES; i++)
        any |= tuning->by_class[i] != NULL;
    return any;
}

bool tuning_report(struct request request, uint64_t id, struct error *error) {
    struct handle *handle;
    struct candidates candidates;
    char *names[VARIANT_MOST];
    char *chosen[TUNING_CLASSES];
    uint32_t tokens[TUNING_CLASSES];
    if (!weight_find(request.session, id, &handle, error))
        return false;
    list_candidates(handle->weight, &candidates);
    for (size_t i = 0; i < candidates.count; i++)
        names[i] = (char *)candidates.list[i]->name;
    for (int i = 0; i < TUNING_CLASSES; i++) {
        const struct variant *variant = handle->tuning.by_class[i];
        chosen[i] = variant ? (char *)variant->name : "";
        tokens[i] = (uint32_t)tuning_class_tokens(i);
    }
    Wire__Tuning tuning = {MESSAGE(tuning), candidates.count, names, TUNING_CLASSES,
                           tokens,          TUNING_CLASSES,   chosen};
    request_answer(request, &REPLY(TUNING, tuning, &tuning));
    return true;
}

static bool read_choices(const struct weight *weight, const Wire__SetTuning *message,
                         struct tuning *tuning, struct error *error) {
    struct candidates candidates;
    list_candidates(weight, &candidates);
    if (message->n_choices != TUNING_CLASSES)
        return fail(error, BSK_INVALID, "a tuning has %d choices, not %zu", TUNING_CLASSES,
                    message->n_choices);
    *tuning = (struct tuning){0};
    for (int i = 0; i < TUNING_CLASSES; i++) {
        for (size_t c = 0; c < candidates.count; c++)
            if (protocol_bytes_equal(message->choices[i], candidates.list[c]->name))
                tuning->by_class[i] = candidates.list[c];
        if (message->choices[i].len && !tuning->by_class[i])
            return fail(error, BSK_NOT_FOUND, "this weight has no such kernel for %d tokens",
                        tuning_class_tokens(i));
    }
    return true;
}

bool tuning_set(struct request request, const Wire__SetTuning *message, struct error *error) {
    struct handle *handle;
    struct tuning tuning;
    if (!weight_find(request.session, message->handle, &handle, error) ||
        !read_choices(handle->weight, message, &tuning, error))
        return false;
    if (message->for_later_handles) {
        if (!weight_may_change(handle->weight, request.session->account))
            return fail(
                error, BSK_DENIED,
                "the weight belongs to user %u; only its owner or an administrator may tune it",
                handle->weight->charges.account->uid);
        handle->weight->tuning = tuning;
    }
    handle->tuning = tuning;
    request_succeed(request);
    return true;
}
