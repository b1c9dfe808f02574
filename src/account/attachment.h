/* The account that this process is attached to. Only the files of this folder may use it. */
#pragma once

#include "account/account.h"

extern _Atomic(struct account *) account_attached;
extern struct account_slot *account_own; /* published by the store to account_attached */
