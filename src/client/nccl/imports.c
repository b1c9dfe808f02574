#include "client/nccl/imports.h"

#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096 };

static const ElfW(Phdr) * find_segment(const struct dl_phdr_info *object, ElfW(Word) type)
{
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == type)
            return &object->dlpi_phdr[i];
    return NULL;
}

bool imports_read(const struct dl_phdr_info *object, struct imports *imports)
{
    *imports = (struct imports){.object = object};
    const ElfW(Phdr) *dynamic = find_segment(object, PT_DYNAMIC);
    if (!dynamic)
        return false;
    for (const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + dynamic->p_vaddr); entry->d_tag; entry++) {
        /* The loader has made these addresses absolute, but for the kernel's own library. */
        const void *address = entry->d_un.d_ptr >= object->dlpi_addr ? (void *)entry->d_un.d_ptr : NULL;
        if (entry->d_tag == DT_SYMTAB)
            imports->symbols = address;
        else if (entry->d_tag == DT_STRTAB)
            imports->names = address;
        else if (entry->d_tag == DT_GNU_HASH)
            imports->hashes = address;
        else if (entry->d_tag == DT_JMPREL)
            imports->calls.first = address;
        else if (entry->d_tag == DT_PLTRELSZ)
            imports->calls.bytes = entry->d_un.d_val;
        else if (entry->d_tag == DT_RELA)
            imports->data.first = address;
        else if (entry->d_tag == DT_RELASZ)
            imports->data.bytes = entry->d_un.d_val;
    }
    return imports->symbols && imports->names && imports->hashes && imports->hashes[0];
}

static bool is_named(const struct imports *imports, size_t symbol, const char *name)
{
    return strcmp(imports->names + imports->symbols[symbol].st_name, name) == 0;
}

/* The table has four numbers, a filter of 64-bit words, the buckets, and a word for each symbol from the first hashed
 * one on. That word's lowest bit ends a bucket's chain. */
bool imports_defines(const struct imports *imports, const char *name)
{
    uint32_t bucket_count = imports->hashes[0], first_hashed = imports->hashes[1], hash = 5381;
    const uint32_t *buckets = imports->hashes + 4 + 2 * (size_t)imports->hashes[2], *chains = buckets + bucket_count;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    for (uint32_t symbol = buckets[hash % bucket_count]; symbol && symbol >= first_hashed; symbol++) {
        if (is_named(imports, symbol, name))
            return imports->symbols[symbol].st_shndx != SHN_UNDEF;
        if (chains[symbol - first_hashed] & 1)
            break;
    }
    return false;
}

/* Returns the entry of the table of imports that one of these relocations fills with the name's address, or null. */
static void **find_entry(const struct imports *imports, struct relocations list, const char *name)
{
    for (size_t i = 0; list.first && i < list.bytes / sizeof *list.first; i++) {
        uint64_t info = list.first[i].r_info;
        if ((ELF64_R_TYPE(info) == R_X86_64_JUMP_SLOT || ELF64_R_TYPE(info) == R_X86_64_GLOB_DAT) &&
            is_named(imports, ELF64_R_SYM(info), name))
            return (void **)(imports->object->dlpi_addr + list.first[i].r_offset);
    }
    return NULL;
}

bool imports_has(const struct imports *imports, const char *name)
{
    return find_entry(imports, imports->calls, name) || find_entry(imports, imports->data, name);
}

/* Once it has filled the table, the loader protects the whole pages of that segment. */
static bool is_protected(const struct dl_phdr_info *object, uintptr_t page)
{
    const ElfW(Phdr) *segment = find_segment(object, PT_GNU_RELRO);
    uintptr_t start = segment ? object->dlpi_addr + segment->p_vaddr : 0;
    return segment && page + PAGE > start && page + PAGE <= start + segment->p_memsz;
}

static bool write_entry(const struct imports *imports, void **entry, void *function)
{
    if (!entry || *entry == function)
        return true;
    uintptr_t page = (uintptr_t)entry / PAGE * PAGE;
    bool was_protected = is_protected(imports->object, page);
    if (was_protected && mprotect((void *)page, PAGE, PROT_READ | PROT_WRITE) < 0)
        return false;
    __atomic_store_n(entry, function, __ATOMIC_RELEASE);
    if (was_protected)
        mprotect((void *)page, PAGE, PROT_READ);
    return true;
}

bool imports_replace(const struct imports *imports, const char *name, void *function)
{
    return write_entry(imports, find_entry(imports, imports->calls, name), function) &&
           write_entry(imports, find_entry(imports, imports->data, name), function);
}
