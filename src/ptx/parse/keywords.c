#include "ptx/parse/keywords.h"

#include <pthread.h>
#include <string.h>

#define TYPE_INFO(name, class, bytes, c, wide) {#name, CLASS_##class, bytes, c, TYPE_##wide},
#define SPECIAL_INFO(name, vector, c) {vector, c},
const struct type_info ptx_types[TYPE_COUNT] = {{"none", CLASS_OPAQUE, 0, "void", TYPE_none}, PTX_TYPES(TYPE_INFO)};
const struct special_info ptx_specials[SPECIAL_COUNT] = {PTX_SPECIAL_REGISTERS(SPECIAL_INFO)};

struct word {
    const char *name;
    uint8_t length;
    struct keyword keyword;
};

// clang-format off
#define WORD(name, kind, value) {name, sizeof(name) - 1, {kind, value}},
#define TYPE_WORD(name, ...) WORD("." #name, KEYWORD_TYPE, TYPE_##name)
#define OPCODE_WORD(name) WORD(#name, KEYWORD_OPCODE, OP_##name)
#define REFUSED_WORD(name) WORD(#name, KEYWORD_OPCODE, OP_REFUSED)
#define MODIFIER_WORD(name) WORD("." #name, KEYWORD_MODIFIER, MOD_##name)
#define SPECIAL_WORD(name, ...) WORD("%" #name, KEYWORD_SPECIAL, SPECIAL_##name)
#define HINT(name) WORD(name, KEYWORD_MODIFIER, MOD_HINT)

static const struct word words[] = {
    PTX_TYPES(TYPE_WORD) PTX_OPCODES(OPCODE_WORD) PTX_REFUSED_OPCODES(REFUSED_WORD) PTX_MODIFIERS(MODIFIER_WORD)
    PTX_SPECIAL_REGISTERS(SPECIAL_WORD)
    WORD(".shared::cta", KEYWORD_MODIFIER, MOD_shared) WORD(".shared::cluster", KEYWORD_MODIFIER, MOD_shared)
    WORD(".param::entry", KEYWORD_MODIFIER, MOD_param) WORD(".param::func", KEYWORD_MODIFIER, MOD_param)
    HINT(".cta") HINT(".gpu") HINT(".gl") HINT(".sys") HINT(".aligned") HINT(".weak") HINT(".mmio") HINT(".nc")
    HINT(".ca") HINT(".cs") HINT(".lu") HINT(".wb") HINT(".wt") HINT(".L1") HINT(".L2") HINT(".alias")
    HINT(".L1::evict_normal") HINT(".L1::evict_unchanged") HINT(".L1::evict_first") HINT(".L1::evict_last")
    HINT(".L1::no_allocate") HINT(".L2::evict_normal") HINT(".L2::evict_unchanged") HINT(".L2::evict_first")
    HINT(".L2::evict_last") HINT(".L2::64B") HINT(".L2::128B") HINT(".L2::256B")
    WORD(".L2::cache_hint", KEYWORD_MODIFIER, MOD_cache_hint)
};
// clang-format on

enum { SLOTS = 2048 };

static const struct word *slots[SLOTS];

static void fill_slots(void)
{
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        uint32_t slot = name_hash(words[i].name, words[i].length) % SLOTS;
        while (slots[slot])
            slot = (slot + 1) % SLOTS;
        slots[slot] = &words[i];
    }
}

void keywords_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_slots);
}

struct keyword keyword_find(const char *name, size_t length)
{
    for (uint32_t slot = name_hash(name, length) % SLOTS; slots[slot]; slot = (slot + 1) % SLOTS)
        if (slots[slot]->length == length && memcmp(slots[slot]->name, name, length) == 0)
            return slots[slot]->keyword;
    return (struct keyword){KEYWORD_NONE, 0};
}
