/* Changes the functions that a loaded library calls in others, by writing to its table of imports. */
#pragma once

#include <link.h>
#include <stdbool.h>

struct imports {
    const struct dl_phdr_info *object;
    const ElfW(Sym) * symbols;
    const char *names;
    const uint32_t *hashes; /* in GNU's format */
    struct relocations {
        const ElfW(Rela) * first;
        size_t bytes;
    } calls, data;
};

/* Returns false for an object that lacks the tables. `object` must outlast `imports`. */
bool imports_read(const struct dl_phdr_info *object, struct imports *imports);

/* Whether the object itself exports the name. */
bool imports_defines(const struct imports *imports, const char *name);

/* Whether it takes the name from another object. */
bool imports_has(const struct imports *imports, const char *name);

/* Returns false, with errno set, if the table cannot be written. A name that it lacks is no failure. */
bool imports_replace(const struct imports *imports, const char *name, void *function);
