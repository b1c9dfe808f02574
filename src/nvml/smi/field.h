/* The properties of a GPU that nvidia-smi can print. Every form of output takes its values from here. */
#pragma once

#include "nvml/protocol/query.h"

enum { FIELD_TEXT_SIZE = 128 };

/* A reader gives a text, or else leaves that empty and gives a number. */
struct reading {
    long long number;
    char text[FIELD_TEXT_SIZE];
};

struct field {
    /* As --query-gpu takes them, with "|" between, the one for the CSV header first. A name that starts with "." is for
     * the other forms of output only. */
    const char *names;
    /* May be null. A reader gives bytes for "MiB", milliwatts for "W" and nanoseconds for "us". */
    const char *unit;
    /* Null for a plain number; or a format of printf for a long long; or the words for 0, 1, ... with "|" between. */
    const char *format;
    nvmlReturn_t (*read)(const struct field *field, nvmlDevice_t device, struct reading *out);

    /* What the reader is to read. readers.h says which of these each one uses. */
    union {
        nvmlReturn_t (*text)(nvmlDevice_t, char *, unsigned);
        nvmlReturn_t (*indexed)(nvmlDevice_t, unsigned, unsigned *);
        nvmlReturn_t (*pair)(nvmlDevice_t, unsigned *, unsigned *);
        nvmlReturn_t (*structure)(nvmlDevice_t, void *);
    } call;
    unsigned arguments[3];
    struct {
        unsigned version; /* to put into the structure's first word, or 0 */
        size_t offset, size;
        bool is_signed;
    } member;
};

/* Ends with an entry that has no names. */
extern const struct field field_table[];

/* Whether `name` is in a list with "|" between its names. Ignores case. */
bool field_is_named(const char *names, const char *name);

/* Null if there is none. */
const struct field *field_find(const char *name);

struct value {
    nvmlReturn_t result;
    long long number;           /* in the field's unit, rounded down if that is "W" */
    char text[FIELD_TEXT_SIZE]; /* without the unit. After a failure it is "N/A" or the error. */
};

/* Reads a field that exists. Ends the program if the GPU is lost. */
struct value field_read(const char *name, nvmlDevice_t device);

/* The text with `separator` and the field's unit after it, unless reading failed or there is no unit. */
struct value field_read_with_unit(const char *name, nvmlDevice_t device, const char *separator);

/* Ends the program if `result` says that the GPU is lost, and else returns it. */
nvmlReturn_t field_check(nvmlReturn_t result);

/* The same as NVIDIA's nvidia-smi, this rounds up. */
unsigned long long field_mebibytes(unsigned long long bytes);

/* Replaces control characters, so that no text from a server or a process can steer the terminal. */
void field_make_printable(char *text);
