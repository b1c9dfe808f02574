/* Turns a command's options into what src/pool takes as arguments. */
#pragma once

#include "pool/fanout.h"
#include "pool/request.h"

/* Reads the servers and the key. Logs a failure. */
int pool_read_options(struct pool_config *out);

/* `argv` is the program's, or null. Logs a failure. */
int request_read(char **argv, struct request *out);

/* Whether a flag asks for a lease other than the one that this process may have inherited. */
bool request_is_stated(void);

/* Does as fanout_ask_all does, with the servers that the options name. */
json_t *ask_all_servers(json_t *question);
