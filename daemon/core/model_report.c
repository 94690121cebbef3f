#include "daemon/core/model_report.h"

#include "daemon/core/handle.h"
#include "daemon/core/model_file.h"
#include "daemon/core/model_handle.h"
#include "daemon/core/process_list.h"
#include "daemon/core/report.h"

#include <stdlib.h>

enum { MOST_FORMATS = 32 }; /* more than there are types */

struct description {
    Wire__Model message;
    Wire__FormatBytes formats[MOST_FORMATS];
    Wire__FormatBytes *format_list[MOST_FORMATS];
    struct process_list users;
};

static void add_weight(struct description *description, const struct packed_weight *packed) {
    Wire__Dtype dtype = (Wire__Dtype)packed->type.dtype;
    size_t i = 0;
    while (i < description->message.n_formats && description->formats[i].dtype != dtype)
        i++;
    if (i == description->message.n_formats) {
        description->formats[i] = (Wire__FormatBytes){MESSAGE(format_bytes), dtype};
        description->format_list[description->message.n_formats++] = &description->formats[i];
    }
    description->formats[i].bytes += packed->bytes;
    description->message.weight_bytes += packed->bytes;
}

static int largest_first(const void *a, const void *b) {
    uint64_t first = ((const Wire__FormatBytes *)a)->bytes;
    uint64_t second = ((const Wire__FormatBytes *)b)->bytes;
    return (first < second) - (first > second);
}

/* A process in another PID namespace has no id here, so each of its connections counts. */
static bool add_user(struct description *description, struct table *seen,
                     const struct session *session, struct error *error) {
    process_list_add(&description->users, session);
    return table_add_key(seen, session->pid ? (uint64_t)session->pid : session->id, error);
}

/* A weight may be in several versions. A handle that came from one of them uses only that one. */
static bool list_users(const struct model *model, struct description *description,
                       struct error *error) {
    struct table seen = {0};
    bool ok = true;
    list_for_each (link, &model->handles)
        ok = ok && add_user(description, &seen,
                            CONTAINER_OF(link, struct model_handle, link)->session, error);
    for (size_t i = 0; i < model->by_weight.count; i++) {
        list_for_each (link, &model_layer_at(model, i)->weight->handles) {
            const struct handle *handle = CONTAINER_OF(link, struct handle, link);
            if (!handle->origin.version || handle->origin.version == model)
                ok = ok && add_user(description, &seen, handle->session, error);
        }
    }
    description->message.users = (uint32_t)seen.count;
    description->message.n_used_by = description->users.count;
    table_free(&seen);
    return ok;
}

/* All but its users. */
static void describe(const struct model *model, const struct account *viewer,
                     struct description *description) {
    Wire__Model *message = &description->message;
    *message = (Wire__Model){MESSAGE(model),
                             .id = model->id,
                             .has_source = model->source != 0,
                             .source = model->source,
                             .name = model->name,
                             .device = model->device->hardware->uuid,
                             .version = model->version,
                             .current = model->state == MODEL_CURRENT,
                             .owner = model->charges.account->uid,
                             .shared = model->shared,
                             .trusts_users = model->trusts_users,
                             .weights = (uint32_t)model->by_weight.count,
                             .formats = description->format_list,
                             .used_by = description->users.list};
    process_list_init(&description->users, viewer, model->charges.account);
    for (size_t i = 0; i < model->by_weight.count; i++)
        add_weight(description, &model_layer_at(model, i)->weight->packed);
    qsort(description->formats, message->n_formats, sizeof *description->formats, largest_first);
    for (const struct model_file *file = model->files; file; file = file->next) {
        message->files++;
        message->file_bytes += file->bytes;
    }
}

bool report_model(struct request request, uint64_t id, struct error *error) {
    struct model *model;
    struct description description;
    if (!model_find(request.session, id, &model, error))
        return false;
    describe(model, request.session->account, &description);
    request_answer(request, &REPLY(MODEL, model, &description.message));
    return true;
}

bool report_models(struct request request, uint64_t after, struct error *error) {
    const struct table *all = &request.session->core->models;
    const struct account *viewer = request.session->account;
    struct description *descriptions = malloc(REPORT_PAGE * sizeof *descriptions);
    Wire__Model *list[REPORT_PAGE];
    Wire__Models page = {MESSAGE(models), .models = list};
    if (!descriptions)
        return fail_no_memory(error);
    bool ok = true;
    for (size_t i = table_after(all, after); ok && i < all->count && page.n_models < REPORT_PAGE;
         i++) {
        const struct model *model = all->entries[i].value;
        if (model->version && model_is_visible(model, viewer)) {
            struct description *description = &descriptions[page.n_models];
            list[page.n_models++] = &description->message;
            describe(model, viewer, description);
            ok = list_users(model, description, error);
        }
    }
    if (ok)
        request_answer(request, &REPLY(MODELS, models, &page));
    free(descriptions);
    return ok;
}
