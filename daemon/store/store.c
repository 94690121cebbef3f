#include "daemon/store/store.h"

#include "daemon/core/model.h"
#include "daemon/core/model_file.h"
#include "daemon/log.h"
#include "daemon/store/fd_store.h"
#include "daemon/store/restore.h"

enum { RETRY_MS = 1000 };

/* ---- What would outlive the daemon ---- */

static bool has_weight(const struct store *store, const struct weight *weight) {
    return table_find(&store->held, weight->placement.allocation->id);
}

static bool has_model(const struct store *store, const struct model *model) {
    bool has_all = true;
    for (size_t i = 0; has_all && i < model->by_weight.count; i++)
        has_all = has_weight(store, model_layer_at(model, i)->weight);
    for (const struct model_file *file = model->files; has_all && file; file = file->next)
        has_all = table_find(&store->held, file->id);
    return has_all;
}

static void count_weights(const struct store *store, struct keeping *keeping) {
    const struct core *core = store->core;
    bool is_listed = table_find(&store->held, store->update.manifest_key);
    uint32_t counts[2] = {0};
    for (size_t i = 0; i < core->models.count; i++) {
        const struct model *model = core->models.entries[i].value;
        if (model->state == MODEL_CURRENT)
            counts[is_listed && has_model(store, model)] += (uint32_t)model->by_weight.count;
    }
    for (size_t i = 0; i < core->weights.count; i++) {
        const struct weight *weight = core->weights.entries[i].value;
        if (weight->name && !weight->model)
            counts[is_listed && has_weight(store, weight)]++;
    }
    keeping->unkept = counts[false];
    keeping->kept = counts[true];
}

static void report(const struct store *store) {
    struct keeping *keeping = &store->core->keeping;
    bool was_failing = keeping->failure.code;
    uint32_t unkept_before = keeping->unkept;
    keeping->failure = store->error;
    count_weights(store, keeping);
    if (store->error.code && (!was_failing || keeping->unkept > unkept_before))
        log_warning("%u of %u named weights would not outlive a restart: %s", keeping->unkept,
                    keeping->unkept + keeping->kept, store->error.text);
}

/* ---- Updates, one at a time ---- */

static void request_update(void *context);

static void on_retry(uv_timer_t *timer) {
    struct store *store = CONTAINER_OF(timer, struct store, retry);
    if (!store->core->draining) /* a drain's end takes the names away */
        request_update(store);
}

static void on_pool_thread(uv_work_t *work) {
    struct store *store = CONTAINER_OF(work, struct store, work);
    if (!store->error.code)
        update_run(&store->update, &store->error);
}

static void after_update(uv_work_t *work, int status) {
    (void)status;
    struct store *store = CONTAINER_OF(work, struct store, work);
    update_free(&store->update);
    if (!store->is_behind) /* or else it would count the newer weights as not kept */
        report(store);
    if (store->error.code && store->error.code != BSK_LIMIT)
        uv_timer_start(&store->retry, on_retry, RETRY_MS, 0);
    struct list answers;
    list_init(&answers);
    list_move_all(&answers, &store->answers);
    store->is_running = false;
    if (store->is_behind)
        request_update(store);
    request_send_answers(&answers);
    core_end_work(store->core);
}

static void request_update(void *context) {
    struct store *store = context;
    struct core *core = store->core;
    store->is_behind = store->is_running;
    if (store->is_running)
        return;
    store->is_running = true;
    list_move_all(&store->answers, &core->keeping.answers);
    store->update.manifest_key++;
    store->error = (struct error){0};
    update_prepare(&store->update, core, &store->error);
    core_begin_work(core);
    uv_queue_work(core->loop, &store->work, on_pool_thread, after_update);
}

void store_start(struct store *store, struct core *core, const struct table *stored) {
    if (!fd_store_is_offered())
        return;
    *store = (struct store){core, .update = {&store->held, FIRST_MANIFEST_KEY}};
    list_init(&store->answers);
    uv_timer_init(core->loop, &store->retry);
    core->keeping.update = request_update;
    core->keeping.context = store;
    restore_all(core, stored);
    struct error ignored; /* a key that is left out only stays in the store */
    for (size_t i = 0; i < stored->count; i++) {
        uint64_t key = stored->entries[i].key;
        table_add_key(&store->held, key, &ignored);
        if (key > store->update.manifest_key)
            store->update.manifest_key = key;
    }
    report(store);
    request_update(store);
}

void store_stop(struct store *store) {
    table_free(&store->held);
}
