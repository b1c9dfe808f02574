/* What each call does to the state that a move must rebuild. */
#pragma once

#include "wire/call.h"

enum effect {
    EFFECT_UNKNOWN,    /* it has no rule, so a process that makes it cannot be moved */
    EFFECT_NONE,       /* it only asks, waits or changes the bytes of memory */
    EFFECT_HANDLES,    /* none but on the handles that it makes or ends */
    EFFECT_CAPTURED,   /* none unless its stream is capturing */
    EFFECT_ADDS,       /* it changes its owner, on top of earlier calls */
    EFFECT_SETS,       /* it replaces what an earlier call with the same key has set */
    EFFECT_ONCE,       /* only the first with its key has any */
    EFFECT_IDENTIFIES, /* the same, and its answer is a number that must stay the same and unique */
    EFFECT_CLAIMS,     /* it makes a resource */
    EFFECT_FREES,      /* it ends the resources in a range */
};

/* Resources are what calls make and end by address or number, and not by handle. */
enum resource_kind {
    RESOURCE_CHUNK,
    RESOURCE_PLAIN, /* from cuMemAlloc or cuMemAllocManaged */
    RESOURCE_POOLED,
    RESOURCE_MAPPING,
    RESOURCE_MIRROR,
    RESOURCE_PINNED_CHARGE,
    RESOURCE_RESERVATION,
    RESOURCE_EXPORT,
    RESOURCE_TEXTURE,
    RESOURCE_SURFACE,
};

enum owner {
    OWNER_FIRST_HANDLE, /* or the context, if that is the legacy stream or there is none */
    OWNER_CONTEXT,
    OWNER_WORKER,
    OWNER_MEMORY, /* the device memory at `address` */
};

/* Arguments are counted from 1 here, so that 0 is none. */
#define ARGUMENT_BIT(number) (1U << (number))

/* Every byte of the call is a part of its key. */
enum { KEY_WHOLE = 1 };

struct rule {
    enum effect effect;
    enum owner owner;
    unsigned key;    /* the arguments that tell apart the owner's settings */
    unsigned answer; /* an output that the device can see, so that a replay must give the same */
    unsigned token;  /* the name by which other processes open something. A replay is given it as an input. */
    enum resource_kind resource;
    unsigned address, size; /* without `address`, a resource lies at the answer */
    const char *obstacle;   /* why a process cannot be moved while this call matters */
};

const struct rule *rule_for(enum opcode opcode);

/* A call that allocates or frees in a stream's order only adds a node while that stream is capturing. This is its rule
 * then, and null for any other call. */
const struct rule *rule_in_capture(enum opcode opcode);
