#include "client/bskctl/tune/choices.h"

#include "base/macros.h"
#include "client/lib/client.h"

#include <stdio.h>

bool choices_get(bsk_client *client, bsk_weight weight, struct choices *choices,
                 struct error *error) {
    struct response response;
    Wire__Id id = {MESSAGE(id), weight.id};
    if (!rpc_call(&client->rpc, &REQUEST(GET_TUNING, get_tuning, &id), -1, WIRE__REPLY__BODY_TUNING,
                  NEVER, &response, error))
        return false;
    const Wire__Tuning *tuning = response.reply->tuning;
    bool fits = tuning->n_candidates <= MOST_CHOICES && tuning->n_tokens <= MOST_CHOICES &&
                tuning->n_choices == tuning->n_tokens;
    *choices = (struct choices){tuning->n_candidates, tuning->n_tokens};
    for (size_t i = 0; fits && i < tuning->n_candidates; i++)
        snprintf(choices->candidates[i], CHOICE_BYTES, "%s", tuning->candidates[i]);
    for (size_t i = 0; fits && i < tuning->n_tokens; i++) {
        choices->tokens[i] = tuning->tokens[i];
        snprintf(choices->chosen[i], CHOICE_BYTES, "%s", tuning->choices[i]);
    }
    response_free(&response);
    return fits ||
           fail(error, BSK_UNSUPPORTED, "the daemon has more choices than this bskctl can hold");
}

bool choices_set(bsk_client *client, bsk_weight weight, const struct choices *choices,
                 bool for_later_handles, struct error *error) {
    ProtobufCBinaryData names[MOST_CHOICES];
    for (size_t i = 0; i < choices->class_count; i++)
        names[i] = protocol_bytes(choices->chosen[i]);
    Wire__SetTuning message = {MESSAGE(set_tuning), weight.id, choices->class_count, names, true,
                               for_later_handles};
    return client_call(client, &REQUEST(SET_TUNING, set_tuning, &message), error);
}

bool choices_force(bsk_client *client, bsk_weight weight, const char *candidate,
                   struct error *error) {
    struct choices choices;
    if (!choices_get(client, weight, &choices, error))
        return false;
    for (size_t i = 0; i < choices.class_count; i++)
        snprintf(choices.chosen[i], CHOICE_BYTES, "%s", candidate);
    return choices_set(client, weight, &choices, false, error);
}
