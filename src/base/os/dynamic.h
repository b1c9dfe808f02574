/* Calls into a library that was loaded with dlopen. */
#pragma once

#include <dlfcn.h>

/* NVIDIA's headers turn some names into those of their newest variants, so a name is expanded before it is quoted. */
#define DYNAMIC_QUOTE(name) #name
#define DYNAMIC_FIND(library, name) ((__typeof__(&name))dlsym(library, DYNAMIC_QUOTE(name)))

/* Gives `missing` if the library has no such function. The function's declaration must be in scope. */
#define DYNAMIC_CALL(library, missing, name, ...)                                                                      \
    (DYNAMIC_FIND(library, name) ? DYNAMIC_FIND(library, name)(__VA_ARGS__) : (missing))
