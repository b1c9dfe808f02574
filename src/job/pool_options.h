/* Turns this process's flags and variables into what src/pool takes as arguments, for commands and for the client. */
#pragma once

#include "pool/fanout.h"
#include "pool/request.h"

/* Reads the servers and the key. Logs a failure. */
int pool_read_options(struct pool_config *out);

/* `argv` is the program's, or null. Logs a failure. */
int request_read(char **argv, struct request *out);

/* This process, and the Slurm job that it belongs to. */
struct owner owner_read(void);

/* Whether a flag asks for a lease other than the one that this process may have inherited. */
bool request_is_stated(void);

/* Adds to a question that ends leases who asks, and the --reason. Returns the question. */
json_t *sign_question(json_t *question);

/* Does as fanout_ask_all does, with the servers that the options name. */
json_t *ask_all_servers(json_t *question);
