/* Digests and copies of device memory for a move. A digest is NH, the hash of UMAC, taken four times with a shifted
 * key. The key is random and the program never sees it, so two different blocks have the same digest with a probability
 * of at most 2^-128, whatever they hold. One thread at a time may call these functions. */
#pragma once

#include "base/spans.h"
#include "worker/core/object.h"

enum { DIGEST_BLOCK = 256 << 10, DIGEST_KEY_SIZE = DIGEST_BLOCK + 32, DIGEST_STAGING = 4 << 20 };

struct digest {
    uint64_t sums[4];
};

/* A stream, the kernel and their buffers, in one of the program's contexts. Freeing them would wait for the program's
 * work, so they last as long as that context. */
struct digester;

/* The key of DIGEST_KEY_SIZE bytes must stay as it is until the next call. */
void digest_set_key(const uint8_t *key);

/* Loading the kernel may wait for the context's work, so call it only while there is none. */
CUresult digester_for(uint64_t context, struct digester **out);

/* Appends a digest for each block of the span, at the latest in digester_flush. */
CUresult digester_add(struct digester *digester, struct span blocks, struct buffer *digests);
CUresult digester_flush(struct digester *digester, struct buffer *digests);

/* DIGEST_STAGING bytes of pinned memory, and copies to and from its start. */
uint8_t *digester_staging(struct digester *digester);
CUresult digester_read(struct digester *digester, struct span span);
CUresult digester_write(struct digester *digester, struct span span);

/* The same by a kernel, for memory that the driver refuses to copy. The span must be of whole 64-bit words, and within
 * a kernel's reach. */
CUresult digester_read_hidden(struct digester *digester, struct span span);
CUresult digester_write_hidden(struct digester *digester, struct span span);
