/* The pool at a glance, for `status` and `top`. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Returns what ask_all_servers does. */
json_t *status_fetch(void);

void status_print(const json_t *servers, FILE *to);
