#include "ptx/compile/write_c.h"

#include "ptx/compile/registers.h"
#include "ptx/compile/write_simd.h"

#include <string.h>

static const char bases[] = "#define LOAD_TILE(base,offset) *(u32*)(shared+SHARED_OFFSET(base)+offset)\n"
                            "u8 *const shared=b->shared,*const params=b->params,*const data=b->data;\n";

/* A warp's memory holds the frames of its 32 lanes, and then each slot as an array indexed by lane, which suits vector
 * code. */
static void open_kernel(struct emitter *e, uint32_t local_bytes)
{
    print(e, "#define CALLEE_FRAME t->stack\n#define FRAME_STRIDE %u\n", e->self->suspends ? local_bytes : 0);
    print(e, "#define SLOTS (frames+%d*FRAME_STRIDE)\n", PTX_WARP_SIZE);
    print(e, "#define SLOT(type,offset) ((type*)(SLOTS+%d*offset))[lane]\n", PTX_WARP_SIZE);
    const char *fast_paths = write_simd_functions(e);
    print(e, "void " KERNEL_ENTRY_SYMBOL "(struct block *b,struct warp *w,u32 lanes,int resume){\n%s", bases);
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
    write_undefines(e);
}

void write_function(struct emitter *e)
{
    uint32_t alignment = e->function->frame_alignment;
    uint32_t local_bytes = round_up_to(e->frame_bytes, alignment);
    /* Pad the frame, or the frames of a warp's lanes would all fall into the same few cache sets. */
    if (local_bytes && local_bytes % 256 == 0)
        local_bytes += alignment < 64 ? 64 : alignment;
    e->frame_bytes = local_bytes + round_up_to(registers_place(e), alignment);

    write_defines(e);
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
