/* Writes a function's steps out as C, with the code that suspends and resumes a thread.
 *
 * A register that is live across a suspension has a slot in memory. Most live there, so that suspending costs nothing
 * and the C compiler has little to think about. Those that an inner loop sets are variables, saved and restored. */
#include "ptx/compile/write_c.h"

#include <string.h>

/* An inner loop is a jump back to a label with no suspension in between. A pause comes after the jump back. */
static void find_hot_registers(struct emitter *e)
{
    struct place {
        const struct step *step;
        uint32_t suspensions;
    } *labels = job_alloc(e->job, e->label_count * sizeof *labels);
    uint32_t suspensions = 0;
    for (const struct step *step = e->steps; step; step = step->next) {
        suspensions += step->kind == STEP_SUSPEND;
        if (step->kind == STEP_LABEL)
            labels[step->number] = (struct place){step, suspensions};
        if (step->kind != STEP_EDGE || !labels[step->number].step || labels[step->number].suspensions != suspensions)
            continue;
        for (const struct step *inner = labels[step->number].step; inner != step; inner = inner->next)
            if (inner->kind == STEP_DEFINE)
                e->registers[inner->number].hot = true;
        labels[step->number].step = step;
    }
}

/* Returns the bytes of all slots. */
static uint32_t assign_slots(struct emitter *e)
{
    uint32_t used = sizeof(uint32_t);
    for (const struct step *step = e->steps; step; step = step->next) {
        for (uint32_t i = 0; step->kind == STEP_SUSPEND && i < step->saved->count; i++) {
            struct register_state *state = &e->registers[step->saved->numbers[i]];
            if (!state->slot) {
                state->slot = round_up_to(used, ptx_types[state->type].bytes);
                used = state->slot + ptx_types[state->type].bytes;
            }
        }
    }
    return used;
}

static bool lives_in_slot(const struct register_state *state)
{
    return state->slot && !state->hot;
}

const char *register_slot(struct emitter *e, uint32_t number)
{
    return emit_string(e, "SLOT(%s,%u)", register_c_type(e->registers[number].type), e->registers[number].slot);
}

static void define_registers(struct emitter *e)
{
    for (uint32_t number = 0; number < e->function->register_count; number++)
        if (lives_in_slot(&e->registers[number]))
            print(e, "#define r%u %s\n", number, register_slot(e, number));
}

void write_variables(struct emitter *e)
{
    for (uint32_t number = 0; number < e->function->register_count; number++)
        if (e->registers[number].type && !lives_in_slot(&e->registers[number]))
            print(e, "%s r%u;", register_c_type(e->registers[number].type), number);
    print(e, "int status,again,rounds=0;\n");
}

static const char bases[] = "#define LOAD_TILE(base,offset) *(u32*)(shared+SHARED_OFFSET(base)+offset)\n"
                            "u8 *const shared=b->shared,*const params=b->params,*const data=b->data;\n";

/* A warp's memory is its lanes' frames, then each slot as an array by lane. */
static void open_kernel(struct emitter *e, uint32_t local_bytes)
{
    print(e, "#define CALLEE_FRAME t->stack\n#define FRAME_STRIDE %u\n", e->self->suspends ? local_bytes : 0);
    print(e, "#define SLOTS (frames+%d*FRAME_STRIDE)\n", PTX_WARP_SIZE);
    print(e, "#define SLOT(type,offset) ((type*)(SLOTS+%d*offset))[lane]\n", PTX_WARP_SIZE);
    const char *fast_paths = write_simd_functions(e);
    print(e, "void " TRANSLATION_ENTRY "(struct block *b,struct warp *w,u32 lanes,int resume){\n%s", bases);
    print(e, "struct thread *const threads=w->threads;u8 *const frames=w->frames;\n%s", fast_paths);
    if (e->self->suspends) {
        print(e, "#define EXIT {w->live&=~(1u<<lane);continue;}\n");
        print(e, "if(!resume)for(u64 lane=0;lane<%d;lane++)" RESUME_POINT "=0;\n", PTX_WARP_SIZE);
    } else {
        print(e, "#define EXIT continue\nw->live=0;\n");
    }
    print(e, "for(u64 left=lanes;left;left&=left-1){const u64 lane=(u32)__builtin_ctzll(left);\n");
    print(e, "struct thread *const t=threads+lane;u8 *const frame=frames+lane*FRAME_STRIDE;\n");
}

static void open_function(struct emitter *e, uint32_t local_bytes)
{
    const char *head = emit_string(
        e, "static int function%u(struct block *b,struct thread *t,u8 *frame,u8 *const *arguments,int resume)",
        e->symbol->number);
    job_print(e->job, &e->unit->declarations, "%s;\n", head);
    print(e, "%s{\n%s", head, bases);
    print(e, "#define CALLEE_FRAME (frame+%u)\n", e->frame_bytes);
    print(e, "#define SLOT(type,offset) (*(type*)(frame+%u+offset))\n", local_bytes);
    print(e, "#define EXIT return STATUS_EXITED\n");
    print(e, "frame+=-(u64)frame%%%u;\n", e->function->frame_alignment);
    print(e, "if(UNLIKELY(frame+%u>t->stack_end))b->host->fault(b,FAULT_STACK);\n", e->frame_bytes);
}

static void write_dispatch(struct emitter *e)
{
    print(e, "%sswitch(" RESUME_POINT "){case 0:break;", e->function->kernel ? "" : "if(resume)");
    uint32_t point = 0;
    for (const struct step *step = e->steps; step; step = step->next) {
        if (step->kind == STEP_SUSPEND) {
            point++;
            print(e, "case %u:goto R%u;", point, point);
        }
    }
    print(e, "default:__builtin_unreachable();}\n");
}

void write_save(struct emitter *e, const struct step *suspension, uint32_t point)
{
    for (uint32_t i = 0; i < suspension->saved->count; i++) {
        uint32_t number = suspension->saved->numbers[i];
        if (e->registers[number].hot)
            print(e, "%s=r%u;", register_slot(e, number), number);
    }
    print(e, RESUME_POINT "=%u;", point);
}

void write_restore(struct emitter *e, const struct step *suspension)
{
    for (uint32_t i = 0; i < suspension->restored->count; i++) {
        uint32_t number = suspension->restored->numbers[i];
        if (e->registers[number].hot && e->registers[number].slot) /* without one, it is read and never set */
            print(e, "r%u=%s;", number, register_slot(e, number));
    }
    print(e, "\n");
}

static void write_suspension(struct emitter *e, const struct step *step, uint32_t point)
{
    write_save(e, step, point);
    if (e->function->kernel)
        print(e, "SUSPEND(%s);\nR%u:;", step->text, point);
    else
        print(e, "return %s;\nR%u:;", step->text, point);
    write_restore(e, step);
}

static void write_steps(struct emitter *e)
{
    uint32_t point = 0;
    for (const struct step *step = e->steps; step; step = step->next) {
        if (step->kind == STEP_TEXT) {
            job_append(e->job, &e->unit->definitions, step->text, strlen(step->text));
            job_append(e->job, &e->unit->definitions, "\n", 1);
        } else if (step->kind == STEP_LABEL) {
            print(e, "L%u:;\n", step->number);
        } else if (step->kind == STEP_SUSPEND) {
            write_suspension(e, step, ++point);
        }
    }
}

static void close_function(struct emitter *e)
{
    print(e, "%s", e->function->kernel ? "}return;\n" : "");
    print(e, "stopped:b->host->fault(b,FAULT_STOPPED);\nmisaligned:b->host->fault(b,FAULT_MISALIGNED);\n}\n");
    print(e, "#undef CALLEE_FRAME\n#undef LOAD_TILE\n#undef SLOT\n#undef EXIT\n");
    for (uint32_t number = 0; number < e->function->register_count; number++)
        if (lives_in_slot(&e->registers[number]))
            print(e, "#undef r%u\n", number);
}

void write_function(struct emitter *e)
{
    if (e->self->suspends) {
        liveness_plan(e->job, e->steps, e->function->register_count, e->label_count);
        find_hot_registers(e);
    }
    uint32_t alignment = e->function->frame_alignment;
    uint32_t local_bytes = round_up_to(e->frame_bytes, alignment);
    if (local_bytes && local_bytes % 256 == 0) /* or the frames of a warp would compete for a few cache sets */
        local_bytes += alignment < 64 ? 64 : alignment;
    e->frame_bytes = local_bytes + round_up_to(assign_slots(e), alignment);

    define_registers(e);
    if (e->function->kernel)
        open_kernel(e, local_bytes);
    else
        open_function(e, local_bytes);
    write_variables(e);
    if (e->self->suspends)
        write_dispatch(e);
    write_steps(e);
    close_function(e);
}
