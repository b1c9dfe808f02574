/* CUPTI's numbers for calls, which the program's own libcupti knows. */
#pragma once

#include "client/state/observed.h"

enum { NUMBERS_LIMIT = 2048 };

/* That library's cuptiGetCallbackName. */
typedef int callback_namer(uint32_t domain, uint32_t number, const char **name);
void numbers_set_source(callback_namer *namer);

/* Learns the numbers. Call it before the others, from a call of CUPTI's. */
void numbers_init(void);

/* 0 for a function that CUPTI does not know. */
uint32_t numbers_of_driver_call(const struct observed_call *call);

/* If libcudart.so has made the call, the number of the runtime's function that it carries out. Otherwise 0. */
uint32_t numbers_of_runtime_call(const struct observed_call *call);
