/* Gets weights from the daemon, for the kernels' library to map. */
#include "base/clock.h"
#include "client/lib/direct.h"
#include "client/lib/handles.h"

#include <stdlib.h>

/* ---- One weight ---- */

/* It points into `mapping`. */
static struct weight_export export_of(uint64_t handle, const Wire__Mapping *mapping) {
    return (struct weight_export){handle,
                                  mapping->model,
                                  mapping->allocation,
                                  mapping->allocation_bytes,
                                  mapping->offset,
                                  mapping->description.data,
                                  mapping->description.len,
                                  mapping->choices,
                                  mapping->n_choices};
}

/* The daemon then counts the weight as mapped. The response has one descriptor. */
static bool ask_to_map(bsk_client *client, uint64_t handle, struct response *response,
                       struct error *error) {
    Wire__MapWeight message = {MESSAGE(map_weight), handle, client->direct->library->layout};
    if (!rpc_call(&client->rpc, &REQUEST(MAP_WEIGHT, map_weight, &message), -1,
                  WIRE__REPLY__BODY_MAPPING, NEVER, response, error))
        return false;
    size_t count = response->fds.count;
    if (count != 1)
        response_free(response);
    return count == 1 ||
           fail(error, BSK_PROTOCOL, "the daemon sent %zu descriptors for a weight", count);
}

static void report_unmapped(bsk_client *client, bsk_weight weight) {
    Wire__Id id = {MESSAGE(id), weight.id};
    struct error ignored;
    client_call(client, &REQUEST(UNMAP_WEIGHT, unmap_weight, &id), &ignored);
}

static bool import(const struct direct *direct, bsk_weight weight, const struct response *response,
                   struct error *error) {
    struct weight_export export = export_of(weight.id, response->reply->mapping);
    struct context_guard guard;
    if (!direct_enter(direct, &guard, error))
        return false;
    bool ok = direct->library->map(direct->device, &export, response->fds.fd[0], error);
    direct_leave(direct, &guard);
    return ok;
}

static bool start_mapping(bsk_client *client, struct error *error) {
    if (!client->daemon_has_direct)
        return fail(error, BSK_UNSUPPORTED,
                    "the running daemon is too old for direct mode; upgrade bskd and restart it");
    return direct_start(client, error);
}

static bool map(bsk_client *client, bsk_weight weight, struct error *error) {
    struct response response;
    if (!start_mapping(client, error) || !ask_to_map(client, weight.id, &response, error))
        return false;
    bool ok = import(client->direct, weight, &response, error);
    response_free(&response);
    if (ok)
        handle_set_mapped(client, weight.id, true);
    else
        report_unmapped(client, weight);
    return ok;
}

bsk_status bsk_weight_map(bsk_client *client, bsk_weight weight) {
    struct error *error = api_error();
    return api_status(client_check(client, error) && map(client, weight, error));
}

/* ---- Remapping: a request for each allocation, and two for each page of weights ---- */

struct remap {
    struct allocation_source source;
    bsk_client *client;
    const bsk_weight *old, *weights;
    size_t count;
    struct weight_move *moves;
    struct response *pages; /* which the moves point into */
    bool has_opened;        /* so the daemon counts some of the new weights as mapped */
};

/* Gives their number. */
static size_t page_of_ids(const bsk_weight *weights, size_t first, size_t count, uint64_t *ids) {
    size_t taken = 0;
    for (; taken < PROTOCOL_MAX_MAPPINGS && first + taken < count; taken++)
        ids[taken] = weights[first + taken].id;
    return taken;
}

static bool describe_page(struct remap *remap, size_t first, struct error *error) {
    uint64_t ids[PROTOCOL_MAX_MAPPINGS];
    Wire__DescribeMappings message = {MESSAGE(describe_mappings),
                                      page_of_ids(remap->weights, first, remap->count, ids), ids,
                                      remap->client->direct->library->layout};
    struct response *page = &remap->pages[first / PROTOCOL_MAX_MAPPINGS];
    if (!rpc_call(&remap->client->rpc, &REQUEST(DESCRIBE_MAPPINGS, describe_mappings, &message), -1,
                  WIRE__REPLY__BODY_MAPPINGS, NEVER, page, error))
        return false;
    const Wire__Mappings *reply = page->reply->mappings;
    if (reply->n_mappings != message.n_handles)
        return fail(error, BSK_PROTOCOL, "the daemon described %zu weights of %zu",
                    reply->n_mappings, message.n_handles);
    for (size_t i = 0; i < reply->n_mappings; i++)
        remap->moves[first + i] =
            (struct weight_move){remap->old[first + i].id, export_of(ids[i], reply->mappings[i])};
    return true;
}

static bool open_allocation(struct allocation_source *source, uint64_t handle, int *fd,
                            struct error *error) {
    struct remap *remap = CONTAINER_OF(source, struct remap, source);
    struct response response;
    remap->has_opened = true;
    if (!ask_to_map(remap->client, handle, &response, error))
        return false;
    *fd = response.fds.fd[0];
    response.fds.count = 0;
    response_free(&response);
    return true;
}

/* The weights have moved whatever the daemon says, and it may have gone. */
static void report_moved(const struct remap *remap) {
    uint64_t from[PROTOCOL_MAX_MAPPINGS];
    uint64_t to[PROTOCOL_MAX_MAPPINGS];
    struct error ignored;
    for (size_t i = 0; i < remap->count; i++) {
        handle_set_mapped(remap->client, remap->old[i].id, false);
        handle_set_mapped(remap->client, remap->weights[i].id, true);
    }
    for (size_t first = 0; first < remap->count; first += PROTOCOL_MAX_MAPPINGS) {
        Wire__MoveMappings message = {MESSAGE(move_mappings),
                                      page_of_ids(remap->old, first, remap->count, from), from,
                                      page_of_ids(remap->weights, first, remap->count, to), to};
        client_call(remap->client, &REQUEST(MOVE_MAPPINGS, move_mappings, &message), &ignored);
    }
}

static bool move_weights(struct remap *remap, struct error *error) {
    const struct direct *direct = remap->client->direct;
    struct context_guard guard;
    for (size_t first = 0; first < remap->count; first += PROTOCOL_MAX_MAPPINGS)
        if (!describe_page(remap, first, error))
            return false;
    if (!direct_enter(direct, &guard, error))
        return false;
    bool ok =
        direct->library->remap(direct->device, remap->moves, remap->count, &remap->source, error);
    direct_leave(direct, &guard);
    if (ok)
        report_moved(remap);
    for (size_t i = 0; !ok && remap->has_opened && i < remap->count; i++)
        report_unmapped(remap->client, remap->weights[i]);
    return ok;
}

bsk_status bsk_weight_remap(bsk_client *client, const bsk_weight *old, const bsk_weight *weights,
                            size_t count) {
    struct error *error = api_error();
    if (!client_check(client, error))
        return error->code;
    if (!count)
        return BSK_OK;
    if (!REQUIRE(old, error) || !REQUIRE(weights, error) || !start_mapping(client, error))
        return error->code;
    direct_trim(client); /* or closed weights would still hold their allocations */
    size_t page_count = count / PROTOCOL_MAX_MAPPINGS + 1;
    struct remap remap = {{open_allocation},
                          client,
                          old,
                          weights,
                          count,
                          calloc(count, sizeof *remap.moves),
                          calloc(page_count, sizeof *remap.pages)};
    bool ok = remap.moves && remap.pages ? move_weights(&remap, error) : fail_no_memory(error);
    for (size_t i = 0; remap.pages && i < page_count; i++)
        response_free(&remap.pages[i]);
    free(remap.pages);
    free(remap.moves);
    return api_status(ok);
}
