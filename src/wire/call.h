/* Descriptors of calls. The generator writes them from api/spec, and the codec walks them. */
#pragma once

#include "api/protocol.h"
#include "generated/opcodes.h"
#include "wire/handle.h"

enum { CALL_MOST_PARAMETERS = 16 };

/* `self` is the struct that holds the pointer, if there is one. */
typedef size_t wire_count(const void *self, const uint64_t *arguments);

/* What a pointer points to. */
struct wire_items {
    size_t size;
    const struct wire_field *shape; /* null if an item can be copied as it is */
    wire_count *count;              /* null for one */
};

/* A part of an item that needs more than copying. A shape is a list of these. */
struct wire_field {
    enum { FIELD_END, FIELD_HANDLE, FIELD_DEVICE_BYTE, FIELD_POINTER, FIELD_STRUCT } type;
    enum handle_kind kind;
    size_t offset;
    struct wire_items items;
    bool (*when)(const void *self, const uint64_t *arguments);
};

enum wire_passing {
    PASS_IN = 1,
    PASS_OUT = 2,
    PASS_REQUIRED = 4, /* a struct passed by value */
    PASS_NEW = 8,      /* receives a handle that the client picks */
    PASS_DROP = 16,    /* a handle that the call ends */
    PASS_SETTING = 32, /* the value of a setting, which cached answers depend on */
    PASS_ADDRESS = 64, /* a device address, which says whose call it is if the run has several servers */
};

struct wire_parameter {
    unsigned passing;
    enum handle_kind kind; /* of a handle passed by value */
    struct wire_items items;
};

enum wire_cost { COST_LOCAL, COST_CACHED, COST_POSTED, COST_CHECKED, COST_WAITED };

enum wire_call_flags {
    CALL_BLOCKS = 1,  /* may wait for the device inside the driver */
    CALL_WORK = 2,    /* gives its stream work */
    CALL_EXPOSES = 4, /* may show the device the address of host memory */
    CALL_METERED = 8, /* its work counts as the lease's time on the device */
    CALL_OWN = 16,    /* Yonder's own, with no counterpart in cuda.h */
};

struct wire_call {
    const char *name; /* null for an opcode that is not in use */
    enum opcode opcode;
    enum wire_cost cost;
    unsigned flags;
    unsigned count;
    const struct wire_parameter *parameters;
};

extern const struct wire_call wire_calls[OP_LIMIT];

/* The `count` of a string: its length, with the final zero. */
wire_count wire_string;

/* Null for a value that cuda.h does not list. */
const char *wire_error_name(CUresult error);

/* Whether the error ends the context for good, as cuda.h says of each. */
bool wire_error_is_sticky(CUresult error);

static inline bool wire_begins_capture(enum opcode opcode)
{
    return opcode == OP_cuStreamBeginCapture_v2 || opcode == OP_cuStreamBeginCaptureToGraph ||
           opcode == OP_cuStreamBeginRecaptureToGraph;
}

static inline enum handle_kind wire_new_kind(const struct wire_parameter *parameter)
{
    return parameter->items.shape[0].kind;
}

/* The size of packed kernel arguments, with the 64 bits before them that give it. */
static inline size_t wire_packed_size(const void *packed)
{
    return packed ? sizeof(uint64_t) + *(const uint64_t *)packed : 0;
}

static inline size_t wire_pool_attribute_size(CUmemPool_attribute attribute)
{
    bool wide = (attribute >= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH) ||
                attribute == CU_MEMPOOL_ATTR_MAX_POOL_SIZE;
    return wide ? sizeof(cuuint64_t) : sizeof(int);
}

static inline uint64_t wire_from_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float wire_to_float(uint64_t slot)
{
    uint32_t bits = slot;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
