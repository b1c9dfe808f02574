#include "ptx/compile/registers.h"

#include "ptx/compile/liveness.h"

/* Marks the registers that an inner loop writes: one with no suspension between its label and its backward jump. A loop
 * that pauses every few iterations counts as one, because its pause comes after that jump. */
static void find_inner_loop_registers(struct emitter *e)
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
        if (step->kind != STEP_JUMP || !labels[step->number].step || labels[step->number].suspensions != suspensions)
            continue;
        for (const struct step *inner = labels[step->number].step; inner != step; inner = inner->next)
            if (inner->kind == STEP_DEFINE)
                e->registers[inner->number].in_inner_loop = true;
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

uint32_t registers_place(struct emitter *e)
{
    if (e->self->suspends) {
        liveness_plan(e->job, e->steps, e->function->register_count, e->label_count);
        find_inner_loop_registers(e);
    }
    return assign_slots(e);
}

static bool lives_in_slot(const struct register_state *state)
{
    return state->slot && !state->in_inner_loop;
}

const char *register_slot(struct emitter *e, uint32_t number)
{
    return emit_string(e, "SLOT(%s,%u)", register_c_type(e->registers[number].type), e->registers[number].slot);
}

void write_defines(struct emitter *e)
{
    for (uint32_t number = 0; number < e->function->register_count; number++)
        if (lives_in_slot(&e->registers[number]))
            print(e, "#define r%u %s\n", number, register_slot(e, number));
}

void write_undefines(struct emitter *e)
{
    for (uint32_t number = 0; number < e->function->register_count; number++)
        if (lives_in_slot(&e->registers[number]))
            print(e, "#undef r%u\n", number);
}

void write_variables(struct emitter *e)
{
    for (uint32_t number = 0; number < e->function->register_count; number++)
        if (e->registers[number].type && !lives_in_slot(&e->registers[number]))
            print(e, "%s r%u;", register_c_type(e->registers[number].type), number);
    print(e, "int status,again,rounds=0;\n");
}

void write_save(struct emitter *e, const struct step *suspension, uint32_t point)
{
    for (uint32_t i = 0; i < suspension->saved->count; i++) {
        uint32_t number = suspension->saved->numbers[i];
        if (e->registers[number].in_inner_loop)
            print(e, "%s=r%u;", register_slot(e, number), number);
    }
    print(e, RESUME_POINT "=%u;", point);
}

void write_restore(struct emitter *e, const struct step *suspension)
{
    for (uint32_t i = 0; i < suspension->restored->count; i++) {
        uint32_t number = suspension->restored->numbers[i];
        /* A register with no slot is read but never written, so there is nothing to restore. */
        if (e->registers[number].in_inner_loop && e->registers[number].slot)
            print(e, "r%u=%s;", number, register_slot(e, number));
    }
    print(e, "\n");
}
