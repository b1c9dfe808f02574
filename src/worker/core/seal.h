/* An IPC handle is encrypted with the tenant's secret before the client sees it. So another tenant can neither use such
 * a handle nor make one up, whatever the driver's own handles look like. */
#pragma once

#include "link/link.h"

void seal_init(const struct link_grant *grant);

/* Both work in place. `size` is even and at most 64. Equal handles stay equal, and a handle of zeros stays zeros. A
 * handle that this tenant did not encrypt decrypts to noise, which the driver rejects. */
void seal_encrypt(void *handle, size_t size);
void seal_decrypt(void *handle, size_t size);

/* A keyed hash of the number: equal in this tenant's workers on this server, and different in all others. */
uint64_t seal_name(uint32_t number);
