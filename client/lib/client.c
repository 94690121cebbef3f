#include "client/lib/client.h"

bool client_check(const bsk_client *client, struct error *error) {
    return REQUIRE(client, error) && channel_check_process(&client->channel, error);
}

bool client_call(bsk_client *client, Wire__Request *request, struct error *error) {
    return channel_call(&client->channel, request, -1, WIRE__REPLY__BODY__NOT_SET, NEVER, NULL,
                        error);
}

bool client_create(bsk_client *client, Wire__Request *request, int fd, uint64_t *id,
                   struct error *error) {
    struct answer answer;
    if (!channel_call(&client->channel, request, fd, WIRE__REPLY__BODY_CREATED, NEVER, &answer,
                      error))
        return false;
    *id = answer.reply->created->id;
    answer_free(&answer);
    return true;
}
