#include "ptx/emit/layout.h"

struct walk {
    struct job *job;
    unsigned visit;
    struct reference *todo;
    struct layout layout;
    uint32_t dynamic_alignment;
};

static void visit_symbol(struct walk *walk, struct symbol *symbol)
{
    if (symbol->visit == walk->visit)
        return;
    symbol->visit = walk->visit;
    if (symbol->kind == SYMBOL_SHARED) {
        symbol->offset = round_up_to(walk->layout.shared_bytes, symbol->alignment);
        walk->layout.shared_bytes = symbol->offset + symbol->size;
    } else if (symbol->kind == SYMBOL_DYNAMIC_SHARED) {
        if (walk->dynamic_alignment < symbol->alignment)
            walk->dynamic_alignment = symbol->alignment;
    } else if (symbol->defined) {
        struct reference *entry = job_alloc(walk->job, sizeof *entry);
        *entry = (struct reference){walk->todo, symbol};
        walk->todo = entry;
    }
}

struct layout layout_kernel(struct job *job, struct module *module, struct symbol *kernel)
{
    struct walk walk = {.job = job, .visit = ++module->visits, .dynamic_alignment = 16};
    bool visited_targets = false;
    visit_symbol(&walk, kernel);
    while (walk.todo) {
        const struct function *function = walk.todo->symbol->function;
        walk.todo = walk.todo->next;
        walk.layout.local_bytes += function->frame_bytes;
        for (struct reference *reference = function->references; reference; reference = reference->next)
            visit_symbol(&walk, reference->symbol);
        if (!function->calls_indirectly || visited_targets)
            continue;
        visited_targets = true;
        for (struct symbol *target = module->functions; target; target = target->next)
            if (layout_is_call_target(target))
                visit_symbol(&walk, target);
    }
    walk.layout.dynamic_offset = round_up_to(walk.layout.shared_bytes, walk.dynamic_alignment);
    return walk.layout;
}
