#include "daemon/core/tuning.h"

#include "daemon/core/handle.h"

bool tuning_is_set(const struct tuning *tuning) {
    bool any = false;
    for (int i = 0; i < TUNING_CLASSES; i++)
        any |= tuning->by_class[i] != NULL;
    return any;
}

bool tuning_report(struct request request, uint64_t id, struct error *error) {
    struct handle *handle;
    const struct variant *candidates[VARIANT_MOST];
    char *names[VARIANT_MOST];
    char *chosen[TUNING_CLASSES];
    uint32_t tokens[TUNING_CLASSES];
    if (!handle_find(request.session, id, &handle, error))
        return false;
    size_t count =
        variant_list(&handle->weight->packed, request.session->device->hardware->card, candidates);
    for (size_t i = 0; i < count; i++)
        names[i] = (char *)candidates[i]->name;
    for (int i = 0; i < TUNING_CLASSES; i++) {
        chosen[i] = (char *)tuning_choice(&handle->tuning, i);
        tokens[i] = (uint32_t)tuning_class_tokens(i);
    }
    Wire__Tuning tuning = {MESSAGE(tuning), count,          names, TUNING_CLASSES,
                           tokens,          TUNING_CLASSES, chosen};
    request_answer(request, &REPLY(TUNING, tuning, &tuning));
    return true;
}

static bool read_choices(const struct weight *weight, const Wire__SetTuning *message,
                         struct tuning *tuning, struct error *error) {
    if (message->n_choices != TUNING_CLASSES)
        return fail(error, BSK_INVALID, "a tuning has %d choices, not %zu", TUNING_CLASSES,
                    message->n_choices);
    for (int i = 0; i < TUNING_CLASSES; i++)
        if (!tuning_choose(tuning, i, &weight->packed, weight->device->hardware->card,
                           (const char *)message->choices[i].data, message->choices[i].len))
            return fail(error, BSK_NOT_FOUND, "this weight has no such kernel for %d tokens",
                        tuning_class_tokens(i));
    return true;
}

bool tuning_set(struct request request, const Wire__SetTuning *message, struct error *error) {
    struct handle *handle;
    struct tuning tuning;
    if (!handle_find(request.session, message->handle, &handle, error) ||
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
    (message->for_later_handles ? request_conclude_once_kept
                                : request_conclude)(request, (struct outcome){0});
    return true;
}
