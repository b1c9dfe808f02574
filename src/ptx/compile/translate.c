#include "ptx/compile/translate.h"

#include "ptx/compile/write_c.h"
#include "ptx/emit/alignment.h"
#include "ptx/emit/atomic.h"
#include "ptx/emit/control.h"
#include "ptx/emit/float.h"
#include "ptx/emit/flow.h"
#include "ptx/emit/integer.h"
#include "ptx/emit/memory.h"
#include "ptx/emit/rule.h"
#include "ptx/emit/texture.h"
#include "ptx/emit/warp.h"

enum { MAX_CALL_DEPTH = 200 };

/* An opcode that is not listed is a video instruction, uses the carry flag, or has a row in emit/rule.c. */
static instruction_emitter *const emitters[OP_COUNT] = {
    [OP_REFUSED] = emit_unsupported,
    [OP_activemask] = emit_active_mask,
    [OP_addc] = emit_carry,
    [OP_alloca] = emit_stack,
    [OP_applypriority] = emit_nothing,
    [OP_atom] = emit_atomic,
    [OP_bar] = emit_barrier,
    [OP_barrier] = emit_barrier,
    [OP_bra] = emit_branch,
    [OP_brkpt] = emit_trap,
    [OP_brx] = emit_branch_table,
    [OP_call] = emit_call,
    [OP_cp] = emit_copy,
    [OP_cvt] = emit_convert,
    [OP_cvta] = emit_convert_address,
    [OP_discard] = emit_nothing,
    [OP_dp2a] = emit_dot_product,
    [OP_dp4a] = emit_dot_product,
    [OP_exit] = emit_exit,
    [OP_fence] = emit_fence,
    [OP_griddepcontrol] = emit_nothing,
    [OP_isspacep] = emit_test_space,
    [OP_ld] = emit_load,
    [OP_ldu] = emit_load,
    [OP_madc] = emit_carry,
    [OP_match] = emit_match,
    [OP_mbarrier] = emit_mbarrier,
    [OP_membar] = emit_fence,
    [OP_mov] = emit_move,
    [OP_nanosleep] = emit_sleep,
    [OP_pmevent] = emit_nothing,
    [OP_prefetch] = emit_nothing,
    [OP_prefetchu] = emit_nothing,
    [OP_red] = emit_atomic,
    [OP_redux] = emit_reduce,
    [OP_ret] = emit_return,
    [OP_set] = emit_compare,
    [OP_setp] = emit_compare,
    [OP_shfl] = emit_shuffle,
    [OP_st] = emit_store,
    [OP_stackrestore] = emit_stack,
    [OP_stacksave] = emit_stack,
    [OP_subc] = emit_carry,
    [OP_suld] = emit_surface,
    [OP_sust] = emit_surface,
    [OP_tex] = emit_texture,
    [OP_tld4] = emit_texture,
    [OP_trap] = emit_trap,
    [OP_vote] = emit_vote,
};

static instruction_emitter *emitter_for(const struct emitter *e)
{
    if (emit_is_tile_load(e))
        return emit_tile_load;
    if (emitters[e->instruction->opcode])
        return emitters[e->instruction->opcode];
    if (e->instruction->opcode >= OP_vabsdiff2)
        return emit_video;
    return emit_has(e, MOD_cc) ? emit_carry : emit_by_rule;
}

static bool is_stride(const struct emitter *e)
{
    enum { FAR = 256 };
    if (e->instruction->opcode != OP_add || !type_is_integer(e->type) || e->instruction->operand_count != 3)
        return false;
    const struct operand *amount = &e->operands[2];
    return e->operands[0].kind == OPERAND_REGISTER && e->registers[e->operands[0].number].type &&
           (amount->kind == OPERAND_REGISTER || amount->value + FAR > 2 * FAR);
}

static bool is_free_of_effects(instruction_emitter *emitter)
{
    return emitter == emit_by_rule || emitter == emit_move || emitter == emit_convert || emitter == emit_compare ||
           emitter == emit_tile_load || emitter == emit_barrier;
}

static void translate_instruction(struct emitter *e, const struct instruction *instruction)
{
    e->instruction = instruction;
    e->operands = instruction->operands;
    e->type = instruction->types[0];
    e->unused = 0;
    for (unsigned i = 0; i < MAX_MODIFIERS && instruction->modifiers[i]; i++)
        e->unused |= 1U << i;

    e->counts.strides += is_stride(e);

    bool guarded = instruction->guard && instruction->opcode != OP_bra;
    uint32_t skip = guarded ? emit_new_label(e) : 0;
    if (guarded)
        emit_jump(e, emit_string(e, "!%s", emit_read(e, instruction->guard, TYPE_pred)), skip);
    instruction_emitter *emitter = emitter_for(e);
    emitter(e);
    if (!is_free_of_effects(emitter))
        emit_step(e, STEP_EFFECT, 0, NULL);
    if (e->unused)
        emit_unsupported(e);
    if (guarded)
        emit_label(e, skip);
    e->unit->instruction_count++;
}

static void mark_read(struct emitter *e, const struct operand *operand)
{
    if (operand->kind == OPERAND_REGISTER)
        e->registers[operand->number].read = true;
    for (uint32_t i = 0; operand->kind >= OPERAND_VECTOR && i < operand->number; i++)
        mark_read(e, &operand->items[i]);
}

/* Marks the registers that instructions read. An atomic instruction counts as polling only if its result is one of
 * them. First operands are skipped: they are destinations or addresses. */
static void find_read_registers(struct emitter *e)
{
    for (const struct instruction *instruction = e->function->body; instruction; instruction = instruction->next)
        for (unsigned i = 1; i < instruction->operand_count; i++)
            mark_read(e, &instruction->operands[i]);
}

static void receive_register_parameters(struct emitter *e)
{
    uint32_t index = 0;
    for (const struct symbol *param = e->function->params; param; param = param->next, index++) {
        struct operand operand = {.kind = OPERAND_REGISTER, .type = param->type, .number = param->number};
        if (param->kind == SYMBOL_REGISTER && index >= e->function->result_count)
            emit_write(e, &operand, param->type,
                       emit_string(e, "*(%s*)arguments[%u]", ptx_types[param->type].c, index));
    }
}

static void translate_function(struct unit *unit, const struct symbol *symbol)
{
    const struct function *function = symbol->function;
    const struct instruction outside = {.at = symbol->at};
    struct emitter e = {
        .job = unit->job,
        .unit = unit,
        .symbol = symbol,
        .function = function,
        .self = &unit->callees[symbol->number],
        .registers = job_alloc(unit->job, function->register_count * sizeof *e.registers),
        .labels = job_alloc(unit->job, function->label_count * sizeof *e.labels),
        .label_count = function->label_count,
        .frame_bytes = function->frame_bytes,
        .instruction = &outside,
    };
    e.last_step = &e.steps;
    e.self->started = true;
    find_read_registers(&e);
    alignment_find(&e);
    receive_register_parameters(&e);
    if (function->moves_stack)
        emit_start_stack(&e);
    for (const struct instruction *instruction = function->body; instruction; instruction = instruction->next) {
        if (instruction->opcode == OP_LABEL)
            emit_label(&e, instruction->label);
        else
            translate_instruction(&e, instruction);
    }
    e.instruction = &outside;
    emit_return(&e);
    write_function(&e);

    e.self->finished = true;
    e.self->polls = e.counts.polls;
    if (function->kernel) {
        unit->needs.frame_bytes = e.frame_bytes;
        unit->needs.frame_stride = e.self->suspends ? e.frame_bytes : 0;
        unit->needs.stack_bytes = e.self->stack_bytes;
        unit->needs.polls = e.counts.polls;
    } else {
        e.self->stack_bytes += e.frame_bytes + function->frame_alignment;
    }
}

static const struct callee *translate_callee(struct emitter *caller, const struct symbol *function)
{
    /* A function that is still being translated is being called recursively, so assume that it suspends and polls. */
    static const struct callee unknown = {.suspends = true, .polls = true};
    struct unit *unit = caller->unit;
    const struct callee *callee = &unit->callees[function->number];
    if (!callee->started) {
        if (++unit->depth > MAX_CALL_DEPTH)
            emit_fail(caller, "calls are nested more than %d deep", MAX_CALL_DEPTH);
        translate_function(unit, function);
        unit->depth--;
    }
    unit->needs.stack_grows |= !callee->finished;
    return callee->finished ? callee : &unknown;
}

struct translation translate_kernel(struct job *job, struct module *module, struct symbol *kernel)
{
    if (kernel->function->needs_cluster)
        job_fail_at(job, module->source, kernel->function->needs_cluster,
                    "the CPU device does not support clusters. This kernel needs a real GPU.");
    struct unit unit = {
        .job = job,
        .module = module,
        .layout = layout_kernel(job, module, kernel),
        .callees = job_alloc(job, module->function_count * sizeof *unit.callees),
        .translate_callee = translate_callee,
    };
    translate_function(&unit, kernel);
    struct job_text source = unit.declarations;
    job_append(job, &source, unit.definitions.bytes, unit.definitions.length);
    job_print(job, &source, "const unsigned char " KERNEL_NEEDS_SYMBOL "[]={");
    for (size_t i = 0; i < sizeof unit.needs; i++)
        job_print(job, &source, "%u,", ((const uint8_t *)&unit.needs)[i]);
    job_print(job, &source, "};\n");
    return (struct translation){source, unit.instruction_count};
}
