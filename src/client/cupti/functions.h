/* The functions of CUPTI that the client answers. Each returns a cupti_result. */
#pragma once

/* Null for one that is not carried. */
void *functions_find(const char *name);

/* Returns CUPTI's error for what is not supported, and names `what` on standard error the first time. */
int functions_refuse(const char *what);
