/* CUPTI's callbacks: one subscriber is told of the driver's calls, and of the graphs and nodes that they create. */
#pragma once

#include "client/state/observed.h"
#include "profile/cupti.h"

int subscriber_add(void **handle, cupti_subscriber *callback, void *user);
int subscriber_remove(void *handle);
int subscriber_enable(uint32_t enable, void *handle, uint32_t domain, uint32_t callback_id);
int subscriber_enable_domain(uint32_t enable, void *handle, uint32_t domain);
int subscriber_is_enabled(uint32_t *enabled, void *handle, uint32_t domain, uint32_t callback_id);

/* Removes the subscriber, if there is one. */
void subscriber_reset(void);

/* Whether it has asked for any callback that needs the calls to be observed. */
bool subscriber_watches_calls(void);

/* `number` is CUPTI's for the call. */
void subscriber_enter(struct observed_call *call, uint32_t number);
void subscriber_leave(struct observed_call *call, uint32_t number, CUresult result);
