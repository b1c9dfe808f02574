/* The account that this process is attached to. Only the files of this folder may use it. */
#pragma once

struct account;
struct account_slot;

extern _Atomic(struct account *) account_attached;
extern struct account_slot *account_own; /* published by the store to account_attached */

/* How often a charge is tried, since it can fail through another worker's that is about to be taken back. */
enum { ACCOUNT_CHARGE_ATTEMPTS = 64 };

/* Waits, for a limited time, until the workers that are ending have given up their memory. */
void account_await_leaving_workers(const struct account *account, unsigned device);
