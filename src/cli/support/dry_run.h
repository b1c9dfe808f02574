/* `yonder run --dry-run`. */
#pragma once

#include "pool/request.h"

/* Prints where the request would be placed, the reason and the offers. Returns an exit status. */
int dry_run(struct request *request);
