#include "daemon/core/reopen.h"

#include "daemon/core/handle.h"
#include "daemon/core/model_handle.h"

/* Ids are no secret, so these give only what the client could open by a name and a version. */

bool reopen_model(struct request request, uint64_t id, struct error *error) {
    const struct session *session = request.session;
    struct model *model = table_find(&session->core->models, id);
    if (!model || model->device != session->device || !model->version ||
        !model_is_visible(model, session->account))
        return fail(error, BSK_NOT_FOUND, "the daemon does not have that version of the model");
    return model_answer_with_handle(request, model, error);
}

bool reopen_weight(struct request request, const Wire__ReopenWeight *message, struct error *error) {
    const struct session *session = request.session;
    struct weight *weight = table_find(&session->core->weights, message->weight);
    const struct model_handle *from = table_find(&session->models, message->model);
    struct origin origin = {message->model};
    if (weight && from && from->model->version && table_find(&from->model->by_weight, weight->id))
        origin.version = from->model;
    else if (weight && weight->name && weight->device == session->device &&
             weight_is_visible(weight, session->account))
        origin.version = message->model ? weight->model : NULL;
    else
        return fail(error, BSK_NOT_FOUND, "the daemon does not have that weight");
    return weight_answer_with_handle(request, weight, origin, error);
}
