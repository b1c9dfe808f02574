#include "ptx/emit/texture.h"

/* A vector of one may be written without braces. */
static const struct operand *items_of(struct emitter *e, const struct operand *operand, unsigned least)
{
    bool vector = operand->kind == OPERAND_VECTOR;
    if ((vector ? operand->number : 1) < least)
        emit_fail(e, "expected a vector of %u values", least);
    return vector ? operand->items : operand;
}

/* Opens a C block with `access` in it, from an operand of the form [handle, {layer, coordinates}]. */
static void begin_access(struct emitter *e, const struct operand *operand, const char *operation, enum type coordinates)
{
    enum modifier geometry = emit_take_range(e, MOD_1d, MOD_acube);
    if (!geometry || operand->kind != OPERAND_LIST || operand->number != 2 ||
        operand->items[0].kind != OPERAND_REGISTER)
        emit_unsupported(e);
    bool cube = geometry == MOD_cube || geometry == MOD_acube;
    bool layered = geometry == MOD_a1d || geometry == MOD_a2d || geometry == MOD_acube;
    unsigned dimensions = cube ? 3 : 1 + geometry - (layered ? MOD_a1d : MOD_1d);
    if (coordinates != TYPE_f32 && (coordinates != TYPE_s32 || cube))
        emit_unsupported(e);

    const struct operand *items = items_of(e, &operand->items[1], layered + dimensions);
    emit_code(e, "{struct texture_access access={%s,%s,%u,%d};", emit_read(e, &operand->items[0], TYPE_u64), operation,
              dimensions, cube);
    if (layered)
        emit_code(e, "access.layer=%s;", emit_read(e, &items[0], TYPE_u32));
    for (unsigned i = 0; i < dimensions; i++)
        emit_code(e, "access.%s[%u]=%s;", coordinates == TYPE_f32 ? "position" : "index", i,
                  emit_read(e, &items[layered + i], coordinates));
}

static void perform(struct emitter *e, const struct operand *destination, unsigned count, enum type type)
{
    const struct operand *items = items_of(e, destination, count);
    emit_code(e, "b->host->texture(b,&access);");
    for (unsigned i = 0; i < count; i++)
        emit_write(e, &items[i], type, emit_string(e, "access.value.as%u[%u]", 8 * ptx_types[type].bytes, i));
    emit_code(e, "}");
}

/* tex and tld4, without offsets, gradients, depth comparison or the predicate of sparse arrays. */
void emit_texture(struct emitter *e)
{
    enum type coordinates = e->instruction->types[1];
    bool gathers = e->instruction->opcode == OP_tld4;
    bool has_level = !gathers && emit_take(e, MOD_level);
    emit_take(e, MOD_base);
    if (!emit_take(e, MOD_v4) || (e->type != TYPE_f32 && e->type != TYPE_u32 && e->type != TYPE_s32) ||
        e->instruction->operand_count != 2 + has_level || e->operands[0].kind == OPERAND_PAIR)
        emit_unsupported(e);
    const char *operation = gathers ? "TEXTURE_GATHER" : coordinates == TYPE_f32 ? "TEXTURE_SAMPLE" : "TEXTURE_FETCH";
    begin_access(e, &e->operands[1], operation, coordinates);
    if (has_level)
        emit_code(e, "access.level=(f32)%s;", emit_read(e, &e->operands[2], coordinates));
    if (gathers) {
        enum modifier component = emit_take_range(e, MOD_g, MOD_a);
        if (coordinates != TYPE_f32 || emit_has(e, MOD_1d) || emit_has(e, MOD_a1d) || emit_has(e, MOD_3d) ||
            (!component && !emit_take(e, MOD_r)))
            emit_unsupported(e);
        emit_code(e, "access.component=%d;", component ? 1 + component - MOD_g : 0);
    }
    perform(e, &e->operands[0], 4, TYPE_b32);
}

/* suld.b and sust.b */
void emit_surface(struct emitter *e)
{
    bool stores = e->instruction->opcode == OP_sust;
    unsigned count = emit_take(e, MOD_v4) ? 4 : emit_take(e, MOD_v2) ? 2 : 1;
    unsigned bytes = ptx_types[e->type].bytes;
    emit_take_range(e, MOD_cg, MOD_cv);
    if (!emit_take(e, MOD_b) || e->type < TYPE_b8 || e->type > TYPE_b64 || count * bytes > 16)
        emit_unsupported(e);
    emit_expect_operands(e, 2, 2);
    const char *boundary = emit_take(e, MOD_clamp) ? "CLAMP" : emit_take(e, MOD_zero) ? "ZERO" : "TRAP";
    emit_take(e, MOD_trap);
    begin_access(e, &e->operands[!stores], stores ? "SURFACE_STORE" : "SURFACE_LOAD", TYPE_s32);
    emit_code(e, "access.boundary=BOUNDARY_%s;access.bytes=%u;", boundary, count * bytes);
    for (unsigned i = 0; stores && i < count; i++)
        emit_code(e, "access.value.as%u[%u]=%s;", 8 * bytes, i,
                  emit_read(e, &items_of(e, &e->operands[1], count)[i], e->type));
    perform(e, &e->operands[0], stores ? 0 : count, e->type);
}
