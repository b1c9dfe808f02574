/* Gives the driver the variables that the client's program has set. */
#pragma once

#include "wire/variables.h"

/* Whether the driver would behave as the program asks, with the worker's environment as it is. */
bool environment_matches(const yd_variables *variables);

/* Call it once, before cuInit. Returns false for lack of memory. */
bool environment_apply(const yd_variables *variables);
