#include "ptx/compile/write_simd.h"

#include "ptx/compile/registers.h"

#include <string.h>

enum { MIN_LOADS = 8, MAX_BASES = 8 };

struct region {
    const struct step *start, *end; /* the barriers before and after it */
    uint32_t bases[MAX_BASES];      /* the registers that the loads' addresses come from */
    unsigned base_count;
};

static bool is_barrier(const struct step *step)
{
    return step && step->kind == STEP_SUSPEND && strcmp(step->text, "STATUS_BARRIER") == 0;
}

static bool is_base(const struct region *region, uint32_t number)
{
    for (unsigned i = 0; i < region->base_count; i++)
        if (region->bases[i] == number)
            return true;
    return false;
}

static bool find_region(const struct emitter *e, struct region *region)
{
    unsigned loads = 0;
    const struct step *step = region->start->next;
    for (; step && step->kind < STEP_EFFECT; step = step->next) {
        loads += step->kind == STEP_TILE_LOAD;
        if (step->kind != STEP_TILE_LOAD || is_base(region, step->number))
            continue;
        if (region->base_count == MAX_BASES || !e->registers[step->number].slot)
            return false;
        region->bases[region->base_count++] = step->number;
    }
    region->end = step;
    for (step = region->start; step != region->end; step = step->next)
        if (step->kind == STEP_DEFINE && is_base(region, step->number))
            return false;
    return is_barrier(region->end) && loads >= MIN_LOADS;
}

static void write_checks(struct emitter *e, const struct region *region, uint32_t point)
{
    print(e, "u32 odd=0;\n#pragma omp simd reduction(|:odd)\n");
    print(e, "for(u64 lane=0;lane<%d;lane++)odd|=" RESUME_POINT "^%u;\n", PTX_WARP_SIZE, point);
    print(e, "for(u64 lane=0;lane<%d;lane+=SIMD_LANES)if(odd", PTX_WARP_SIZE);
    for (unsigned i = 0; i < region->base_count; i++)
        print(e, "||!is_regular(&%s)", register_slot(e, region->bases[i]));
    print(e, ")return 0;\n");
}

static void write_loop(struct emitter *e, const struct region *region, uint32_t point)
{
    print(e, "for(u64 first=0;first<%d;first+=SIMD_LANES){const u64 lane=first;\n", PTX_WARP_SIZE);
    for (unsigned i = 0; i < region->base_count; i++) {
        const char *slot = register_slot(e, region->bases[i]);
        print(e, "const u8 *r%u_at=shared+SHARED_OFFSET(%s);const u32 r%u_same=-((&%s)[1]==%s);\n", region->bases[i],
              slot, region->bases[i], slot, slot);
    }
    print(e, "#pragma omp simd\nfor(u64 i=0;i<SIMD_LANES;i++){const u64 lane=first+i;\n");
    print(e, "struct thread *const t=threads+lane;u8 *const frame=frames+lane*FRAME_STRIDE;\n");
    write_variables(e);
    write_restore(e, region->start);
    for (const struct step *step = region->start; step != region->end; step = step->next)
        if (step->kind == STEP_TEXT)
            print(e, "%s\n", step->text);
    write_save(e, region->end, point + 1);
    print(e, "}}\n");
}

const char *write_simd_functions(struct emitter *e)
{
    const char *calls = "";
    uint32_t point = 0;
    for (const struct step *step = e->steps; step; step = step->next) {
        struct region region = {.start = step};
        point += step->kind == STEP_SUSPEND;
        if (!is_barrier(step) || !find_region(e, &region))
            continue;
        print(e, "#define LOAD_TILE(base,offset) pick_word(base##_at+offset,i,base##_same)\n");
        print(e, "static __attribute__((noinline)) int simd%u(struct block *b,struct thread *threads,", point);
        print(e, "u8 *restrict frames,u8 *restrict shared){u8 *const params=b->params,*const data=b->data;\n");
        write_checks(e, &region, point);
        write_loop(e, &region, point);
        print(e, "return 1;}\n#undef LOAD_TILE\n");
        calls = emit_string(e, "%sif(resume&&!~lanes&&*(u32*)SLOTS==%u&&simd%u(b,threads,frames,shared))return;\n",
                            calls, point, point);
    }
    return calls;
}
