#include "client/cupti/redirect.h"

#include "base/buffer.h"
#include "base/log.h"
#include "base/options.h"
#include "client/cupti/functions.h"
#include "client/cupti/numbers.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

/* NVIDIA aligns each function to this many bytes, so even the shortest has room for a patch. */
enum { ALIGNMENT = 16 };

enum { PAGE = 4096 };

/* movabs $target, %rax; and then jmp *%rax, or call *%rax; ret. No function of CUPTI's takes an argument in %rax. */
struct __attribute__((packed)) patch {
    uint8_t load[2];
    void *target;
    uint8_t go[2], back;
};

/* Stands for every function that is not carried. Its patch calls it, so the return address tells which that is. That
 * call leaves the stack out of alignment. */
__attribute__((force_align_arg_pointer)) static int refuse(void)
{
    Dl_info about;
    bool found = dladdr((char *)__builtin_return_address(0) - offsetof(struct patch, back), &about) && about.dli_sname;
    return functions_refuse(found ? about.dli_sname : "a function of CUPTI");
}

/* ---- A library's functions */

struct library {
    uintptr_t base;
    const ElfW(Sym) * symbols;
    const char *names;
    size_t count;
};

/* The loader has made the addresses in the dynamic section absolute. */
static bool read_library(const struct dl_phdr_info *info, struct library *library)
{
    *library = (struct library){.base = info->dlpi_addr};
    for (int i = 0; i < info->dlpi_phnum; i++) {
        if (info->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        for (const ElfW(Dyn) *entry = (void *)(library->base + info->dlpi_phdr[i].p_vaddr); entry->d_tag; entry++) {
            const void *address = entry->d_un.d_ptr >= library->base ? (void *)entry->d_un.d_ptr : NULL;
            if (entry->d_tag == DT_SYMTAB)
                library->symbols = address;
            else if (entry->d_tag == DT_STRTAB)
                library->names = address;
            else if (entry->d_tag == DT_HASH && address)
                library->count = ((const uint32_t *)address)[1];
        }
    }
    return library->symbols && library->names && library->count;
}

static const char *name_at(const struct library *library, size_t index)
{
    return library->names + library->symbols[index].st_name;
}

/* Null unless that symbol is one of CUPTI's functions. */
static uint8_t *function_at(const struct library *library, size_t index)
{
    const ElfW(Sym) *symbol = &library->symbols[index];
    bool is_function = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF;
    return is_function && strncmp(name_at(library, index), "cupti", 5) == 0
               ? (uint8_t *)(library->base + symbol->st_value)
               : NULL;
}

static bool needs_no_driver(const char *name)
{
    return strcmp(name, "cuptiGetVersion") == 0 || strcmp(name, "cuptiGetResultString") == 0 ||
           strcmp(name, "cuptiGetErrorMessage") == 0 || strcmp(name, "cuptiGetCallbackName") == 0;
}

/* ---- Patches */

static struct patch patch_for(const char *name)
{
    void *own = functions_find(name);
    return (struct patch){{0x48, 0xb8}, own ? own : (void *)refuse, {0xff, own ? 0xe0 : 0xd0}, 0xc3};
}

/* Finds the addresses that the patches will lie in. Returns false if they are there already, or would not fit. */
static bool survey(const struct library *library, uintptr_t *first, uintptr_t *end)
{
    *first = UINTPTR_MAX;
    *end = 0;
    for (size_t i = 0; i < library->count; i++) {
        const uint8_t *function = function_at(library, i);
        if (!function || needs_no_driver(name_at(library, i)))
            continue;
        struct patch patch = patch_for(name_at(library, i));
        if ((uintptr_t)function % ALIGNMENT || memcmp(function, &patch, sizeof patch) == 0)
            return false;
        *first = MIN(*first, (uintptr_t)function);
        *end = MAX(*end, (uintptr_t)function + sizeof patch);
    }
    return *end != 0;
}

/* The loader holds a lock meanwhile, so only one thread is here. */
static int visit(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    struct library library;
    uintptr_t first, end;
    if (strncmp(basename(info->dlpi_name), "libcupti", 8) != 0 || !read_library(info, &library) ||
        !survey(&library, &first, &end))
        return 0;
    first = round_down(first, PAGE);
    if (mprotect((void *)first, end - first, PROT_READ | PROT_WRITE | PROT_EXEC) < 0) {
        log_debug("cannot change %s: %m", info->dlpi_name);
        return 0;
    }
    for (size_t i = 0; i < library.count; i++) {
        uint8_t *function = function_at(&library, i);
        const char *name = name_at(&library, i);
        if (function && strcmp(name, "cuptiGetCallbackName") == 0) {
            numbers_set_source((void *)function);
        } else if (function && !needs_no_driver(name)) {
            struct patch patch = patch_for(name);
            memcpy(function, &patch, sizeof patch);
        }
    }
    mprotect((void *)first, end - first, PROT_READ | PROT_EXEC);
    log_debug("answers for %s from now on", info->dlpi_name);
    return 0;
}

/* It also runs when the client is loaded, which is after libcupti in PyTorch. */
__attribute__((constructor)) void redirect_cupti(void)
{
    const char *setting = getenv("YONDER_KEEP_CUPTI");
    bool keep = false;
    if (!setting || !option_parse_switch(setting, &keep) || !keep)
        dl_iterate_phdr(visit, NULL);
}
