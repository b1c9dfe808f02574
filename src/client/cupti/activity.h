/* CUPTI's activity records, made from the observed calls and from the workers' records of their work. */
#pragma once

#include "client/state/observed.h"
#include "profile/cupti.h"

int activity_set_kind(uint32_t kind, bool enable);

/* Disables every kind. */
void activity_reset(void);

bool activity_is_wanted(void);

/* `domain` is the driver's or the runtime's. */
int activity_set_call(enum cupti_domain domain, uint32_t callback_id, bool enable);

int activity_push_id(uint32_t kind, uint64_t id);
int activity_pop_id(uint32_t kind, uint64_t *id);

/* The records' clock is the profiler's, or else nanoseconds since 1970. */
int activity_set_clock(uint64_t (*clock)(void));
int activity_read_clock(uint64_t *now);

/* Records name a thread by the low bits of its pthread_t, or with type 1 by its id in the kernel. */
int activity_set_thread_naming(uint32_t type);
int activity_get_thread_naming(uint32_t *type);

/* `number` is CUPTI's for the call. */
void activity_enter(struct observed_call *call, uint32_t number);
void activity_leave(const struct observed_call *call, CUresult result);
