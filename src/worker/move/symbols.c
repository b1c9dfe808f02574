#include "worker/move/symbols.h"

#include "base/fatbin.h"

#include <ctype.h>
#include <elf.h>
#include <stdlib.h>

/* NVIDIA's type for a variable in relocatable code. */
enum { STT_CUDA_OBJECT = STT_LOPROC };

static const char UNREADABLE[] = "it has loaded code whose variables cannot be listed";
static const char FUNCTION_ADDRESSES[] = "it has loaded relocatable code, which can store its functions' addresses";

static void add_name(struct buffer *names, const char *name, size_t length)
{
    buffer_append(names, name, length);
    buffer_append(names, "", 1);
}

static bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* ---- Cubins. Their bytes may lie at any alignment. */

struct cubin {
    const char *bytes;
    size_t size;
    Elf64_Ehdr header;
};

/* The section is all zeros if there is none, or if its bytes lie outside the file. */
static Elf64_Shdr section_at(const struct cubin *cubin, size_t index)
{
    Elf64_Shdr section = {0};
    if (index < cubin->header.e_shnum)
        memcpy(&section, cubin->bytes + cubin->header.e_shoff + index * sizeof section, sizeof section);
    bool is_read = section.sh_type == SHT_SYMTAB || section.sh_type == SHT_STRTAB || section.sh_type == SHT_REL ||
                   section.sh_type == SHT_RELA;
    bool fits = section.sh_offset <= cubin->size && section.sh_size <= cubin->size - section.sh_offset;
    return is_read && !fits ? (Elf64_Shdr){0} : section;
}

static const char *string_at(const struct cubin *cubin, size_t table, size_t offset)
{
    const Elf64_Shdr strings = section_at(cubin, table);
    bool ends = strings.sh_type == SHT_STRTAB && offset < strings.sh_size &&
                cubin->bytes[strings.sh_offset + strings.sh_size - 1] == '\0';
    return ends ? cubin->bytes + strings.sh_offset + offset : NULL;
}

static const char *section_name(const struct cubin *cubin, size_t index)
{
    const char *name = string_at(cubin, cubin->header.e_shstrndx, section_at(cubin, index).sh_name);
    return name ? name : "";
}

static Elf64_Sym symbol_at(const struct cubin *cubin, const Elf64_Shdr *table, size_t index)
{
    Elf64_Sym symbol = {0};
    if (table->sh_type == SHT_SYMTAB && index < table->sh_size / sizeof symbol)
        memcpy(&symbol, cubin->bytes + table->sh_offset + index * sizeof symbol, sizeof symbol);
    return symbol;
}

/* Bank 3 holds a program's __constant__ variables. The other banks are the compiler's, and nothing can change them. */
static const char *list_symbols(const struct cubin *cubin, const Elf64_Shdr *table, struct buffer *names)
{
    for (size_t i = 0; i < table->sh_size / sizeof(Elf64_Sym); i++) {
        const Elf64_Sym symbol = symbol_at(cubin, table, i);
        const char *name = string_at(cubin, table->sh_link, symbol.st_name),
                   *place = section_name(cubin, symbol.st_shndx);
        unsigned type = ELF64_ST_TYPE(symbol.st_info);
        if (!name || names->size > cubin->size + (1 << 30))
            return UNREADABLE;
        if ((type == STT_OBJECT || type == STT_CUDA_OBJECT) && symbol.st_size &&
            (has_prefix(place, ".nv.global") || strcmp(place, ".nv.constant3") == 0))
            add_name(names, name, strlen(name));
    }
    return NULL;
}

/* A function's address in the device's memory can be neither chosen nor asked for. Code learns it only through a
 * relocation: in a whole program, a function pointer is a small number that the compiler has chosen. */
static bool relocates_functions(const struct cubin *cubin, const Elf64_Shdr *relocations)
{
    const Elf64_Shdr table = section_at(cubin, relocations->sh_link);
    size_t size = relocations->sh_type == SHT_RELA ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
    for (size_t i = 0; i < relocations->sh_size / size; i++) {
        Elf64_Rel relocation;
        memcpy(&relocation, cubin->bytes + relocations->sh_offset + i * size, sizeof relocation);
        const Elf64_Sym symbol = symbol_at(cubin, &table, ELF64_R_SYM(relocation.r_info));
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF)
            return true;
    }
    return false;
}

static const char *list_cubin(const char *bytes, size_t size, struct buffer *names)
{
    struct cubin cubin = {.bytes = bytes, .size = size};
    const Elf64_Ehdr *header = &cubin.header;
    if (size >= sizeof *header)
        memcpy(&cubin.header, bytes, sizeof *header);
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_shentsize != sizeof(Elf64_Shdr) ||
        header->e_shoff > size || header->e_shnum > (size - header->e_shoff) / sizeof(Elf64_Shdr))
        return UNREADABLE;
    const char *obstacle = NULL;
    size_t tables = 0, relocation_bytes = 0;
    for (size_t i = 0; !obstacle && i < header->e_shnum; i++) {
        const Elf64_Shdr section = section_at(&cubin, i);
        if (section.sh_type == SHT_SYMTAB)
            obstacle = tables++ ? UNREADABLE : list_symbols(&cubin, &section, names);
        if (section.sh_type != SHT_REL && section.sh_type != SHT_RELA)
            continue;
        /* Sections that overlap could make this take the square of the file's size. */
        if ((relocation_bytes += section.sh_size) > size)
            obstacle = UNREADABLE;
        else if (section_at(&cubin, section.sh_info).sh_flags & SHF_ALLOC && relocates_functions(&cubin, &section))
            obstacle = FUNCTION_ADDRESSES;
    }
    return tables ? obstacle : UNREADABLE;
}

/* ---- PTX */

struct token {
    const char *text;
    size_t length; /* 0 at the end */
};

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%' || c == '.' || c == ':';
}

static const char *skip_to(const char *at, const char *end, const char *mark)
{
    const char *found = memmem(at, (size_t)(end - at), mark, strlen(mark));
    return found ? found + strlen(mark) : end;
}

/* An instruction with its suffixes, such as ld.global.u32, is one token. */
static struct token next_token(struct token last, const char *end)
{
    const char *at = last.text + last.length;
    while (at < end) {
        if (isspace((unsigned char)*at))
            at++;
        else if (*at == '"')
            at = skip_to(at + 1, end, "\"");
        else if (*at == '/' && end - at > 1 && (at[1] == '/' || at[1] == '*'))
            at = skip_to(at + 2, end, at[1] == '/' ? "\n" : "*/");
        else
            break;
    }
    size_t length = at < end;
    while (length && is_in_word(*at) && at + length < end && is_in_word(at[length]))
        length++;
    return (struct token){at, length};
}

static bool is_word(struct token token, const char *word)
{
    return token.length == strlen(word) && memcmp(token.text, word, token.length) == 0;
}

static bool is_identifier(struct token token)
{
    return is_in_word(*token.text) && *token.text != '.' && !isdigit((unsigned char)*token.text);
}

/* Takes a declaration of one or more variables, from its state space to its semicolon. */
static struct token list_declared(struct token token, const char *end, struct buffer *names)
{
    bool awaits_name = true;
    for (int depth = 0; (token = next_token(token, end)).length && *token.text != ';';) {
        depth += (strchr("([{", *token.text) != NULL) - (strchr(")]}", *token.text) != NULL);
        if (depth == 0 && awaits_name && is_identifier(token)) {
            add_name(names, token.text, token.length);
            awaits_name = false;
        }
        awaits_name |= depth == 0 && *token.text == ',';
    }
    return token;
}

static bool is_state_space(struct token token)
{
    return is_word(token, ".global") || is_word(token, ".const") ||
           (token.length > 8 && (has_prefix(token.text, ".global.") || has_prefix(token.text, ".const.")));
}

/* Among a function's parameters, a state space only says where a pointer points. A variable that is declared within a
 * function has no name by which the driver would find it. */
static const char *list_ptx(const char *text, size_t size, struct buffer *names)
{
    const char *end = text + strnlen(text, size);
    int parentheses = 0, braces = 0;
    for (struct token token = {text, 0}; (token = next_token(token, end)).length;) {
        parentheses += (*token.text == '(') - (*token.text == ')');
        braces += (*token.text == '{') - (*token.text == '}');
        if (parentheses || !is_state_space(token))
            continue;
        if (braces)
            return UNREADABLE;
        token = list_declared(token, end, names);
    }
    return NULL;
}

/* ---- Fat binaries. The driver may load any cubin of the device's major architecture, or compile any of the PTX. */

static const char *list_entry(const struct fatbin_entry *entry, struct buffer *names)
{
    size_t size = entry->size;
    char *plain = entry->compression ? malloc(entry->plain_size + 1) : NULL;
    const char *code = plain ? plain : entry->payload, *obstacle = UNREADABLE;
    if (!entry->compression || (plain && fatbin_decompress(entry, plain, &size)))
        obstacle = entry->kind == FATBIN_PTX ? list_ptx(code, size, names) : list_cubin(code, size, names);
    free(plain);
    return obstacle;
}

static const char *list_fatbin(const char *code, size_t size, unsigned major, struct buffer *names)
{
    struct fatbin fatbin = fatbin_open(code, size);
    const char *obstacle = NULL;
    for (struct fatbin_entry entry; !obstacle && fatbin_next(&fatbin, &entry);)
        if (entry.kind == FATBIN_PTX || (entry.kind == FATBIN_CUBIN && entry.sm / 10 == major))
            obstacle = list_entry(&entry, names);
    return fatbin.damage ? UNREADABLE : obstacle;
}

const char *symbols_list(const char *code, size_t size, unsigned major, struct buffer *names)
{
    bool has_magic = size >= SELFMAG;
    const char *obstacle = has_magic && memcmp(code, FATBIN_MAGIC, SELFMAG) == 0 ? list_fatbin(code, size, major, names)
                           : has_magic && memcmp(code, ELFMAG, SELFMAG) == 0     ? list_cubin(code, size, names)
                                                                                 : list_ptx(code, size, names);
    return names->failed ? UNREADABLE : obstacle;
}
