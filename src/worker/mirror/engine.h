/* Runs the mirror's kernels on a GPU. An engine is those kernels, a stream and buffers in one context.
 *
 * While the device is idle, an engine in the client's own context is quickest. Otherwise a *separate* engine is used,
 * which has a context of its own. Contexts take turns on a GPU, so none of the client's kernels runs while one of these
 * does: it sees memory at one instant, and changes it at one instant. It also runs when the client's kernels fill the
 * GPU. A turn lasts about 2 ms.
 *
 * The caller locks. */
#pragma once

#include "mirror/lines.h"
#include "wire/call.h"

enum { ENGINE_MOST_RUNS = 64, ENGINE_MOST_LINES = 32 << 10 };

/* Whole lines of memory, and their twin. */
struct run {
    uint64_t address, twin, size;
};

struct patch {
    struct line line;
    uint64_t twin;                /* of the line */
    uint8_t twin_copy[LINE_SIZE]; /* stands in for a twin that the GPU cannot reach */
};

/* Work for the host, to be done while a separate engine's kernel keeps the GPU. */
struct meanwhile {
    void (*run)(void *argument);
    void *argument;
};

struct engine;

/* Loading the kernels may wait for the context's work, so call it only while there is none. */
CUresult engine_create(CUcontext context, struct engine **out);
CUresult engine_create_separate(CUdevice device, struct engine **out);

/* Takes null. */
void engine_destroy(struct engine *engine);

/* Copies the lines that differ to their twins, and gives them in `*lines`, which last until the engine's next use. If
 * there are ENGINE_MOST_LINES, others may be left. `meanwhile` may be null. */
CUresult engine_compare(struct engine *engine, const struct run *runs, unsigned run_count,
                        const struct meanwhile *meanwhile, const struct line **lines, size_t *count);

/* Room for ENGINE_MOST_LINES patches, of different bytes, which engine_patch then stores. */
struct patch *engine_patches(struct engine *engine);

/* Sets `*conflict` to the address of a word that the device has changed too, if there is one. With
 * `only_touch` it changes nothing, but has the GPU fetch their pages. */
CUresult engine_patch(struct engine *engine, unsigned count, bool only_touch, uint64_t *conflict);

CUresult engine_clear(struct engine *engine, uint64_t address, size_t size);
