#include "daemon/core/dispatch.h"

#include "daemon/core/buffer.h"
#include "daemon/core/doorbell.h"
#include "daemon/core/handle.h"
#include "daemon/core/hello.h"
#include "daemon/core/mapping.h"
#include "daemon/core/model_draft.h"
#include "daemon/core/model_handle.h"
#include "daemon/core/model_report.h"
#include "daemon/core/packing.h"
#include "daemon/core/reopen.h"
#include "daemon/core/report.h"
#include "daemon/core/submission.h"
#include "daemon/core/tuning.h"
#include "daemon/core/weight_name.h"

static bool admit(const struct session *session, const Wire__Request *message, size_t fd_count,
                  struct error *error) {
    Wire__Request__BodyCase body = message->body_case;
    if (session->core->draining)
        return fail(error, BSK_UNAVAILABLE, "the daemon is shutting down");
    if (!protocol_check_known(&message->base, error))
        return false;
    if (!session->device && body != WIRE__REQUEST__BODY_HELLO)
        return fail(error, BSK_PROTOCOL, "the first request must be a hello");
    if (fd_count && body != WIRE__REQUEST__BODY_ADD_BUFFER &&
        body != WIRE__REQUEST__BODY_CREATE_WEIGHT && body != WIRE__REQUEST__BODY_ADD_FILE)
        return fail(error, BSK_PROTOCOL, "this request takes no descriptors");
    if (message->has_former_id && body != WIRE__REQUEST__BODY_ADD_BUFFER &&
        body != WIRE__REQUEST__BODY_CREATE_PLAN && body != WIRE__REQUEST__BODY_REOPEN_MODEL &&
        body != WIRE__REQUEST__BODY_REOPEN_WEIGHT)
        return fail(error, BSK_PROTOCOL, "this request takes no former id");
    return true;
}

static bool handle(struct request request, const Wire__Request *m, struct frame_fds *fds,
                   struct error *error) {
    switch (m->body_case) {
    case WIRE__REQUEST__BODY_HELLO: return hello_accept(request, m->hello, error);
    case WIRE__REQUEST__BODY_ADD_BUFFER: return buffer_add(request, m->add_buffer, fds, error);
    case WIRE__REQUEST__BODY_REMOVE_BUFFER:
        return buffer_remove(request, m->remove_buffer->id, error);
    case WIRE__REQUEST__BODY_CREATE_WEIGHT:
        return packing_start(request, m->create_weight, fds, error);
    case WIRE__REQUEST__BODY_PUBLISH_WEIGHT:
        return weight_publish(request, m->publish_weight, error);
    case WIRE__REQUEST__BODY_OPEN_WEIGHT: return weight_open(request, m->open_weight->name, error);
    case WIRE__REQUEST__BODY_DESCRIBE_WEIGHT:
        return report_weight(request, m->describe_weight->id, error);
    case WIRE__REQUEST__BODY_CLOSE_WEIGHT: return handle_close(request, m->close_weight->id, error);
    case WIRE__REQUEST__BODY_UNLOAD_WEIGHT:
        return weight_unload(request, m->unload_weight->name, error);
    case WIRE__REQUEST__BODY_MAP_WEIGHT: return mapping_grant(request, m->map_weight, error);
    case WIRE__REQUEST__BODY_UNMAP_WEIGHT: return mapping_end(request, m->unmap_weight->id, error);
    case WIRE__REQUEST__BODY_DESCRIBE_MAPPINGS:
        return mappings_describe(request, m->describe_mappings, error);
    case WIRE__REQUEST__BODY_MOVE_MAPPINGS: return mappings_move(request, m->move_mappings, error);
    case WIRE__REQUEST__BODY_CREATE_MODEL: return draft_create(request, m->create_model, error);
    case WIRE__REQUEST__BODY_ADD_TO_MODEL: return draft_add_weight(request, m->add_to_model, error);
    case WIRE__REQUEST__BODY_ADD_FILE: return draft_add_file(request, m->add_file, fds, error);
    case WIRE__REQUEST__BODY_SET_SOURCE: return draft_set_source(request, m->set_source, error);
    case WIRE__REQUEST__BODY_PUBLISH_MODEL:
        return draft_publish(request, m->publish_model->id, error);
    case WIRE__REQUEST__BODY_OPEN_MODEL: return model_open(request, m->open_model, error);
    case WIRE__REQUEST__BODY_OPEN_LAYER: return model_open_layer(request, m->open_layer, error);
    case WIRE__REQUEST__BODY_OPEN_FILE: return model_open_file(request, m->open_file, error);
    case WIRE__REQUEST__BODY_DESCRIBE_MODEL:
        return report_model(request, m->describe_model->id, error);
    case WIRE__REQUEST__BODY_CLOSE_MODEL: return model_close(request, m->close_model->id, error);
    case WIRE__REQUEST__BODY_UNLOAD_MODEL:
        return model_unload(request, m->unload_model->name, error);
    case WIRE__REQUEST__BODY_REOPEN_MODEL: return reopen_model(request, m->reopen_model->id, error);
    case WIRE__REQUEST__BODY_REOPEN_WEIGHT: return reopen_weight(request, m->reopen_weight, error);
    case WIRE__REQUEST__BODY_GET_TUNING: return tuning_report(request, m->get_tuning->id, error);
    case WIRE__REQUEST__BODY_SET_TUNING: return tuning_set(request, m->set_tuning, error);
    case WIRE__REQUEST__BODY_SUBMIT: return submission_start(request, m->submit, error);
    case WIRE__REQUEST__BODY_CREATE_PLAN: return plan_create(request, m->create_plan, error);
    case WIRE__REQUEST__BODY_DESTROY_PLAN:
        return doorbell_destroy_plan(request, m->destroy_plan, error);
    case WIRE__REQUEST__BODY_BIND_DOORBELL: return doorbell_bind(request, m->bind_doorbell, error);
    case WIRE__REQUEST__BODY_TAKE_ERROR: return doorbell_take_error(request, m->take_error, error);
    case WIRE__REQUEST__BODY_GET_STATUS: report_status(request); return true;
    case WIRE__REQUEST__BODY_LIST_WEIGHTS:
        report_weights(request, m->list_weights->id);
        return true;
    case WIRE__REQUEST__BODY_LIST_MODELS: return report_models(request, m->list_models->id, error);
    case WIRE__REQUEST__BODY_LIST_CLIENTS:
        report_clients(request, m->list_clients->id);
        return true;
    default: return fail(error, BSK_PROTOCOL, "the request has no body");
    }
}

bool dispatch_frame(struct session *session, struct frame *frame, struct error *error) {
    struct arena arena = {.cap = PROTOCOL_DECODED_BYTES};
    const Wire__Request *message =
        protocol_decode(&wire__request__descriptor, frame->message, frame->size, &arena, error);
    bool answerable = message && (message->id || fail(error, BSK_PROTOCOL, "a request has id 0"));
    if (answerable && message->body_case == WIRE__REQUEST__BODY_WAKE) {
        if (session->doorbells)
            launcher_wake(session->device->launcher);
    } else if (answerable) {
        struct request request = request_begin(session, message);
        struct error refusal;
        if (!admit(session, message, frame->fds.count, &refusal) ||
            !handle(request, message, &frame->fds, &refusal))
            request_fail(request, &refusal);
    }
    frame_fds_close(&frame->fds);
    arena_free(&arena);
    return answerable;
}
