#include "worker/addresses/fillers.h"

#include "worker/addresses/steering.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"

#include <stdlib.h>

enum { MOST_FILLERS = 1 << 20 };

/* NVIDIA's driver packs managed allocations up to SMALL_LIMIT into pages, in units of SMALL_UNIT. */
enum { SMALL_UNIT = 512, SMALL_LIMIT = 1 << 20 };

static void destroy(enum opcode opcode, uint64_t filler)
{
    if (opcode == OP_cuMemAllocManaged)
        driver.cuMemFree_v2(filler);
    else
        (opcode == OP_cuSurfObjectCreate ? driver.cuSurfObjectDestroy : driver.cuTexObjectDestroy)(filler);
}

/* ---- Texture and surface objects */

/* NVIDIA's driver does not give out a number again at once, so there can be no trial: the call's own result is a filler
 * if it is too low. */
bool fillers_take_answer(struct fillers *fillers, const struct job *job, uint64_t wanted)
{
    bool is_numbered = fillers->opcode == OP_cuTexObjectCreate || fillers->opcode == OP_cuSurfObjectCreate;
    const uint64_t *number = is_numbered ? (const uint64_t *)job->request.arguments[0] : NULL;
    if (!number || *number >= wanted || wanted >= MOST_FILLERS)
        return false;
    buffer_append(&fillers->each, number, sizeof *number);
    return true;
}

/* ---- Managed memory */

static struct mapping_hint reservation_of(uint64_t address)
{
    return (struct mapping_hint){.address = round_down(address, STEERING_RESERVATION)};
}

/* Allocates pieces of that size, at most `count`, until one lies at `wanted`, and frees that one. When the driver runs
 * out of room, its next reservation is the one around `wanted`. If that is taken already, nothing is left to fill. */
static bool fill_until(struct fillers *fillers, uint64_t wanted, size_t size, unsigned flags, int count)
{
    while (count--) {
        struct mapping_hint hint = reservation_of(wanted);
        struct steering steering;
        CUdeviceptr piece;
        steering_begin(&steering, &hint, false);
        CUresult result = driver.cuMemAllocManaged(&piece, size, flags);
        steering_end(&steering);
        if (result)
            return false;
        if (piece == wanted || !count || hint.address != reservation_of(wanted).address) {
            destroy(fillers->opcode, piece);
            return piece == wanted;
        }
        buffer_append(&fillers->each, &piece, sizeof piece);
    }
    return false;
}

/* An allocation at the start of a reservation may need one of its own size. */
static void fill_managed(struct fillers *fillers, struct job *job, uint64_t wanted)
{
    size_t size = job->request.arguments[1];
    unsigned flags = (unsigned)job->request.arguments[2];
    job->trace->mapping = reservation_of(wanted);
    if (fill_until(fillers, wanted, size, flags, 1))
        return;
    bool leads = size > SMALL_LIMIT && wanted % STEERING_RESERVATION == 0;
    fill_until(fillers, round_down(wanted, STEERING_PAGE), leads ? size : STEERING_PAGE, flags, MOST_FILLERS);
    if (size <= SMALL_LIMIT)
        fill_until(fillers, wanted, SMALL_UNIT, flags, MOST_FILLERS);
}

/* ---- Any call */

void fillers_create(struct fillers *fillers, struct job *job, uint64_t wanted)
{
    enum { WANTED_ADDRESS = 3 };
    enum opcode opcode = job->frame.type;
    *fillers = (struct fillers){.opcode = opcode};
    if (job->refusal || !wanted)
        return;
    context_enter(job->origin.context);
    if (opcode == OP_cuMemAddressReserve)
        job->request.arguments[WANTED_ADDRESS] = wanted;
    else if (opcode == OP_cuMemAllocManaged && !driver_hint_mapping)
        fill_managed(fillers, job, wanted);
}

void fillers_destroy(struct fillers *fillers)
{
    const uint64_t *each = (const uint64_t *)fillers->each.bytes;
    for (size_t i = 0; i < fillers->each.size / sizeof *each; i++)
        destroy(fillers->opcode, each[i]);
    free(fillers->each.bytes);
}
