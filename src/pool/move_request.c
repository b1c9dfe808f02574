#include "pool/move_request.h"

#include "base/pace.h"

#include <string.h>

enum { POLL_US = 5000 };

bool move_is_in_state(const json_t *outcome, const char *state)
{
    const char *text = json_string_value(json_object_get(outcome, "state"));
    return text && strcmp(text, state) == 0;
}

json_t *move_request(const struct admission_settings *settings, const struct net_name *source, json_t *question)
{
    struct control_client client = {.server.name = *source};
    control_client_connect(&client, settings);
    json_t *started = control_client_ask(&client, question);
    json_t *number = json_object_get(started, "move"), *progress = number ? NULL : json_incref(started);
    for (; number; json_decref(progress), pace_sleep(POLL_US)) {
        progress = control_client_ask(&client, json_pack("{s:s, s:O}", "ask", "moving", "move", number));
        if (!move_is_in_state(progress, "moving"))
            break;
    }
    const char *refusal = json_string_value(json_object_get(progress, "error"));
    if (!progress || refusal) {
        const char *state = refusal && strstr(refusal, "no such lease") ? "ended"
                            : refusal || !number                        ? "failed"
                                                                        : "unknown";
        json_t *outcome = json_pack("{s:s, s:s+}", "state", state, "reason", refusal ? "the server " : "",
                                    refusal ? refusal : client.admission.problem);
        json_decref(progress);
        progress = outcome;
    }
    json_decref(started);
    control_client_disconnect(&client);
    return progress;
}
