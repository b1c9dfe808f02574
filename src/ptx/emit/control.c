#include "ptx/emit/control.h"

#include "ptx/emit/flow.h"

#include <string.h>

static uint32_t label_of(struct emitter *e, const struct operand *operand)
{
    if (operand->kind != OPERAND_SYMBOL || operand->symbol->kind != SYMBOL_LABEL)
        emit_fail(e, "a branch needs a label");
    return operand->symbol->number;
}

void emit_branch(struct emitter *e)
{
    emit_take(e, MOD_uni);
    emit_expect_operands(e, 1, 1);
    const struct operand *guard = e->instruction->guard;
    emit_jump(e, guard ? emit_read(e, guard, TYPE_pred) : NULL, label_of(e, &e->operands[0]));
}

void emit_trap(struct emitter *e)
{
    emit_code(e, "b->host->fault(b,FAULT_TRAP);");
    emit_step(e, STEP_UNREACHABLE, 0, NULL);
}

void emit_branch_table(struct emitter *e)
{
    emit_take(e, MOD_uni);
    emit_take(e, MOD_idx);
    emit_expect_operands(e, 2, 2);
    if (e->operands[1].kind != OPERAND_SYMBOL || e->operands[1].symbol->kind != SYMBOL_LABEL_TABLE)
        emit_fail(e, "brx.idx needs a list declared with .branchtargets");
    const struct operand *labels = &e->operands[1].symbol->labels;
    for (uint32_t i = 0; i < labels->number; i++)
        emit_jump(e, emit_string(e, "%s==%u", emit_read(e, &e->operands[0], TYPE_u32), i),
                  label_of(e, &labels->items[i]));
    emit_trap(e);
}

void emit_exit(struct emitter *e)
{
    emit_code(e, "EXIT;");
    emit_step(e, STEP_UNREACHABLE, 0, NULL);
}

void emit_return(struct emitter *e)
{
    emit_take(e, MOD_uni);
    if (e->function->kernel) {
        emit_exit(e);
        return;
    }
    const struct symbol *result = e->function->params;
    for (uint32_t i = 0; i < e->function->result_count; i++, result = result->next) {
        struct operand operand = {.kind = OPERAND_REGISTER, .type = result->type, .number = result->number};
        if (result->kind == SYMBOL_REGISTER)
            emit_code(e, "*(%s*)arguments[%u]=%s;", ptx_types[result->type].c, i, emit_read(e, &operand, result->type));
    }
    emit_code(e, "return STATUS_RETURNED;");
    emit_step(e, STEP_UNREACHABLE, 0, NULL);
}

static const struct operand stack_top = {.kind = OPERAND_REGISTER, .type = TYPE_b64, .number = STACK_REGISTER};

void emit_start_stack(struct emitter *e)
{
    e->unit->needs.stack_grows = true;
    emit_write(e, &stack_top, TYPE_u64, "CALLEE_FRAME");
}

/* alloca, stacksave and stackrestore */
void emit_stack(struct emitter *e)
{
    enum opcode opcode = e->instruction->opcode;
    emit_take(e, MOD_local);
    emit_expect_operands(e, opcode == OP_alloca ? 2 : 1, opcode == OP_alloca ? 3 : 1);
    if (ptx_types[e->type].bytes != 8)
        emit_unsupported(e);
    if (opcode == OP_stackrestore) {
        emit_write(e, &stack_top, TYPE_u64, emit_read(e, &e->operands[0], TYPE_u64));
        return;
    }
    emit_code(e, "{u64 start=%s;", emit_read(e, &stack_top, TYPE_u64));
    if (opcode == OP_alloca) {
        const char *alignment = e->instruction->operand_count == 3 ? emit_read(e, &e->operands[2], TYPE_u32) : "8";
        emit_code(e, "start+=-start&(%s-1);u64 size=%s;", alignment, emit_read(e, &e->operands[1], TYPE_u64));
        emit_code(e, "if((u128)start+size>(u64)t->stack_end)b->host->fault(b,FAULT_STACK);");
        emit_write(e, &stack_top, TYPE_u64, "start+size");
    }
    emit_write(e, &e->operands[0], TYPE_u64, "start");
    emit_code(e, "}");
}

/* Arguments and results are all passed by address, so registers and constants are first given a place in the caller's
 * frame. */
struct call {
    struct job_text addresses;
    uint32_t count;
    uint32_t *offsets; /* of the results that are registers */
};

static uint32_t pass(struct emitter *e, struct call *call, const struct operand *operand, const struct symbol *param)
{
    bool is_result = call->count++ < e->operands[0].number;
    if (operand->kind == OPERAND_SYMBOL && operand->symbol->kind >= SYMBOL_FRAME) {
        job_print(e->job, &call->addresses, "(u8*)%s,", emit_read(e, operand, TYPE_u64));
        return 0;
    }
    enum type type = param && operand->kind != OPERAND_REGISTER ? param->type : operand->type;
    uint32_t offset = round_up_to(e->frame_bytes, 16);
    e->frame_bytes = offset + 16;
    if (!is_result)
        emit_code(e, "*(%s*)(frame+%u)=%s;", ptx_types[type].c, offset, emit_read(e, operand, type));
    job_print(e->job, &call->addresses, "frame+%u,", offset);
    return offset;
}

static bool call_host(struct emitter *e, const struct symbol *function, const char *arguments)
{
    static const struct {
        const char *name, *member;
        uint32_t param_count;
    } provided[] = {{"vprintf", "print", 3},
                    {"__assertfail", "assertion", 5},
                    {"malloc", "allocate", 2},
                    {"free", "release", 1},
                    {"cudaGraphSetConditional", "set_condition", 2}};
    for (size_t i = 0; i < sizeof provided / sizeof *provided; i++) {
        if (strcmp(function->name, provided[i].name) == 0 &&
            function->function->param_count == provided[i].param_count) {
            if (i == 0) /* printf: lets a warp's lines come out in the order that a GPU gives */
                emit_converge(e);
            emit_code(e, "b->caller=t;b->host->%s(b,%s);", provided[i].member, arguments);
            return true;
        }
    }
    return false;
}

static void call_function(struct emitter *e, const struct symbol *function, const char *arguments)
{
    if (!function->defined) {
        if (!call_host(e, function, arguments))
            emit_fail(e,
                      "the function %.200s is not defined. Link the code that has it; launching kernels from a "
                      "kernel needs a real GPU.",
                      function->name);
        return;
    }
    const struct callee *callee = e->unit->translate_callee(e, function);
    e->counts.polls += callee->polls;
    if (e->self->stack_bytes < callee->stack_bytes)
        e->self->stack_bytes = callee->stack_bytes;
    uint32_t repeat = emit_new_label(e);
    uint32_t done = emit_new_label(e);
    emit_code(e, "again=0;");
    emit_label(e, repeat);
    emit_code(e, "status=function%u(b,t,(u8*)%s,%s,again);if(status==STATUS_EXITED)EXIT;", function->number,
              e->function->moves_stack ? emit_read(e, &stack_top, TYPE_u64) : "CALLEE_FRAME", arguments);
    if (callee->suspends) {
        emit_jump(e, "status==STATUS_RETURNED", done);
        emit_step(e, STEP_SUSPEND, 0, "status");
        emit_code(e, "again=1;");
        emit_jump(e, NULL, repeat);
        emit_label(e, done);
    }
}

static bool fits(const struct emitter *e, const struct function *function)
{
    return !function->kernel && function->result_count == e->operands[0].number &&
           function->param_count == e->operands[0].number + e->operands[2].number;
}

static void call_pointer(struct emitter *e, const char *arguments)
{
    uint32_t done = emit_new_label(e);
    for (const struct symbol *target = e->unit->module->functions; target; target = target->next) {
        if (!layout_is_call_target(target) || !fits(e, target->function))
            continue;
        uint32_t next = emit_new_label(e);
        emit_jump(e, emit_string(e, "%s!=%lu", emit_read(e, &e->operands[1], TYPE_u64), function_pointer(target)),
                  next);
        call_function(e, target, arguments);
        emit_jump(e, NULL, done);
        emit_label(e, next);
    }
    emit_code(e, "b->host->fault(b,FAULT_BAD_CALL);");
    emit_label(e, done);
}

void emit_call(struct emitter *e)
{
    emit_take(e, MOD_uni);
    const struct operand *results = &e->operands[0];
    const struct operand *inputs = &e->operands[2];
    const struct symbol *target = e->operands[1].kind == OPERAND_SYMBOL ? e->operands[1].symbol : NULL;
    if (target ? target->kind != SYMBOL_FUNCTION || !fits(e, target->function)
               : e->operands[1].kind != OPERAND_REGISTER)
        emit_fail(e, "a call needs a function with as many results and parameters as it has itself");

    struct call call = {.offsets = job_alloc(e->job, results->number * sizeof *call.offsets)};
    const struct symbol *param = target ? target->function->params : NULL;
    for (uint32_t i = 0; i < results->number + inputs->number; i++, param = param ? param->next : NULL) {
        if (i < results->number)
            call.offsets[i] = pass(e, &call, &results->items[i], param);
        else
            pass(e, &call, &inputs->items[i - results->number], param);
    }
    const char *arguments = call.count ? emit_string(e, "(u8*const[]){%s}", call.addresses.bytes) : "0";
    if (target)
        call_function(e, target, arguments);
    else
        call_pointer(e, arguments);
    for (uint32_t i = 0; i < results->number; i++) {
        const struct operand *result = &results->items[i];
        if (result->kind == OPERAND_REGISTER)
            emit_write(e, result, result->type,
                       emit_string(e, "*(%s*)(frame+%u)", ptx_types[result->type].c, call.offsets[i]));
    }
}
