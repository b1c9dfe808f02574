/* What the NVML library and its worker say to each other.
 *
 * The library opens one lane and sends a query_hello; the worker answers with its own, and a struct pci_address for
 * each device. Each call is then a query_request followed by the bytes of its inputs, and a query_reply followed, on
 * success, by the bytes of its outputs. Their lengths are not sent: each end works them out from the request with
 * query_size, which also bounds them. */
#pragma once

#include "nvml/protocol/api.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    QUERY_VERSION = 2,
    QUERY_OPCODES = 256,
    QUERY_MAX_PARAMETERS = 6,
    QUERY_MAX_DEVICES = 256,
    QUERY_MAX_ELEMENTS = 4096, /* of a text or an array */
    QUERY_STRING_SIZE = 128,
    QUERY_MAX_PROCESSES = 1024, /* on one device */
};

/* What a parameter is. Where a comment has a semicolon, what follows it is what the request's `values` holds for the
 * parameter. The kinds from QUERY_OUT on are those whose bytes come back with the reply. */
enum query_kind {
    QUERY_DEVICE,    /* a device handle; its index */
    QUERY_VALUE,     /* a number; itself */
    QUERY_LENGTH,    /* the number of elements in the call's text or fields; itself */
    QUERY_COUNT,     /* points to the room in the call's array, and receives the number of elements; the room */
    QUERY_FOUND,     /* receives a device handle */
    QUERY_STRING,    /* a short string to read */
    QUERY_BUS_ID,    /* the same, holding a PCI address, which the library translates for each server */
    QUERY_IN,        /* a structure to read */
    QUERY_OUT,       /* a number or structure to write */
    QUERY_VERSIONED, /* a structure to read and write, whose first word has its size in the low 24 bits; that size */
    QUERY_TEXT,      /* a string to write */
    QUERY_FIELDS,    /* an array to read and write */
    QUERY_ARRAY,     /* an array to write */
};

struct query {
    const char *name;
    nvmlReturn_t (*invoke)(void *function, const uintptr_t *arguments);
    unsigned count;
    struct query_parameter {
        enum query_kind kind;
        size_t size; /* of what it points to, or of one element */
    } parameters[QUERY_MAX_PARAMETERS];
};

/* By opcode; an unused one has no name. Generated from queries.txt. */
extern const struct query query_table[QUERY_OPCODES];

struct query_hello {
    uint32_t version;
    uint32_t result; /* from the worker, as is `devices` */
    uint32_t devices;
};

struct query_request {
    uint32_t opcode;
    uint32_t null; /* a bit for each parameter that is a null pointer */
    uint64_t values[QUERY_MAX_PARAMETERS];
};

struct query_reply {
    uint32_t result;
    uint32_t number; /* what a QUERY_COUNT receives, or the index for a QUERY_FOUND */
};

/* Whether a parameter's bytes follow the request, and whether they follow the reply. */
bool query_is_read(enum query_kind kind);
bool query_is_written(enum query_kind kind);

/* Whether the opcode is known and the sizes are within the limits. The functions below need a valid request. */
bool query_is_valid(const struct query_request *request);

/* The bytes that parameter `index` points to, as far as they travel beside the request or the reply. */
size_t query_size(const struct query_request *request, unsigned index);

/* The bytes that follow a successful reply for parameter `index`. */
size_t query_reply_size(const struct query_request *request, unsigned index, const struct query_reply *reply);
