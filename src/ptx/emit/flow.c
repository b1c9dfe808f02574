#include "ptx/emit/flow.h"

/* A time slice is as many iterations as make about 8 memory accesses. Strides are often powers of two, so all the cache
 * lines that a slice touches can fall into one cache set, and must fit there. A kernel with a large frame is not
 * sliced. */
enum { ACCESSES_PER_SLICE = 8, MAX_FRAME_FOR_SLICES = 1024 };

void emit_wait(struct emitter *e, const char *kind)
{
    emit_code(e, "t->wait=%s;", kind);
    emit_step(e, STEP_SUSPEND, 0, "STATUS_PENDING");
}

void emit_converge(struct emitter *e)
{
    emit_code(e, "t->first=%u;", e->unit->convergence_points++);
    emit_wait(e, "WAIT_CONVERGE");
}

uint32_t emit_new_label(struct emitter *e)
{
    return e->label_count++;
}

void emit_label(struct emitter *e, uint32_t label)
{
    struct step **step = e->last_step;
    emit_step(e, STEP_LABEL, label, NULL);
    if (label < e->function->label_count)
        e->labels[label] = (struct label_state){*step, e->counts};
}

static void plain_jump(struct emitter *e, const char *condition, const char *before, uint32_t label)
{
    if (condition)
        emit_code(e, "if(%s){%sgoto L%u;}", condition, before, label);
    else
        emit_code(e, "%sgoto L%u;", before, label);
    emit_step(e, STEP_JUMP, label, NULL);
    if (!condition)
        emit_step(e, STEP_UNREACHABLE, 0, NULL);
}

/* Whether a thread that gets here must reach a suspension before any jump. The scheduler can stop it there, so a loop
 * that starts here needs no check of its own. */
static bool leads_to_suspension(const struct step *step)
{
    while (step && step->kind < STEP_JUMP)
        step = step->next;
    return step && step->kind == STEP_SUSPEND;
}

/* In a loop that strides through global memory, neighbouring threads use the same cache lines. If each thread ran its
 * whole loop alone, every one of them would fetch those lines again, so such a loop pauses for the other threads every
 * few iterations. Returns how many, or 0 for any other loop. `before` is the counts at the loop's start. */
static uint32_t iterations_per_slice(const struct emitter *e, const struct counts *before)
{
    uint32_t accesses = e->counts.accesses - before->accesses;
    if (!e->function->kernel || e->function->frame_bytes > MAX_FRAME_FOR_SLICES || !accesses ||
        e->counts.strides == before->strides || e->counts.suspensions != before->suspensions)
        return 0;
    return (ACCESSES_PER_SLICE + accesses - 1) / accesses;
}

/* Every instruction of a loop lies between some backward jump and its label, so it is enough to handle those jumps. At
 * each, the thread checks whether the run was stopped. If the loop polls, the thread suspends instead, because it may
 * be waiting for another thread of its block. */
void emit_jump(struct emitter *e, const char *condition, uint32_t label)
{
    const struct label_state *head = label < e->function->label_count ? &e->labels[label] : NULL;
    if (!head || !head->step) {
        plain_jump(e, condition, "", label);
        return;
    }
    bool polls = head->counts.polls != e->counts.polls;
    uint32_t iterations = iterations_per_slice(e, &head->counts);
    if (!polls && !iterations) {
        plain_jump(e, condition, leads_to_suspension(head->step) ? "" : "if(STOPPED())goto stopped;", label);
        return;
    }
    uint32_t after = emit_new_label(e);
    if (condition)
        plain_jump(e, emit_string(e, "!(%s)", condition), "", after);
    if (polls) {
        e->unit->needs.spins = true;
        emit_code(e, "t->value=0;");
        emit_wait(e, "WAIT_SPIN");
    } else {
        plain_jump(e, emit_string(e, "++rounds<%u", iterations), "", label);
        emit_step(e, STEP_SUSPEND, 0, "STATUS_PAUSED");
    }
    plain_jump(e, NULL, "", label);
    emit_label(e, after);
}
