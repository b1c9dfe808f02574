#include "nvml/protocol/query.h"

bool query_is_read(enum query_kind kind)
{
    return kind == QUERY_STRING || kind == QUERY_BUS_ID || kind == QUERY_IN || kind == QUERY_VERSIONED ||
           kind == QUERY_FIELDS;
}

bool query_is_written(enum query_kind kind)
{
    return kind >= QUERY_OUT;
}

bool query_is_valid(const struct query_request *request)
{
    if (request->opcode >= QUERY_OPCODES || !query_table[request->opcode].name)
        return false;
    const struct query *query = &query_table[request->opcode];
    for (unsigned i = 0; i < query->count; i++) {
        enum query_kind kind = query->parameters[i].kind;
        if ((kind == QUERY_LENGTH || kind == QUERY_COUNT) && request->values[i] > QUERY_MAX_ELEMENTS)
            return false;
        if (kind == QUERY_VERSIONED && request->values[i] > query->parameters[i].size)
            return false;
    }
    return true;
}

/* A call's texts and arrays all have the one length or count among its parameters. */
static size_t elements(const struct query_request *request)
{
    const struct query *query = &query_table[request->opcode];
    for (unsigned i = 0; i < query->count; i++)
        if (query->parameters[i].kind == QUERY_LENGTH || query->parameters[i].kind == QUERY_COUNT)
            return request->values[i];
    return 0;
}

size_t query_size(const struct query_request *request, unsigned index)
{
    const struct query_parameter *parameter = &query_table[request->opcode].parameters[index];
    if (request->null & 1u << index)
        return 0;
    switch (parameter->kind) {
    case QUERY_STRING:
    case QUERY_BUS_ID:
        return QUERY_STRING_SIZE;
    case QUERY_IN:
    case QUERY_OUT:
        return parameter->size;
    case QUERY_VERSIONED:
        return request->values[index];
    case QUERY_TEXT:
    case QUERY_FIELDS:
    case QUERY_ARRAY:
        return parameter->size * elements(request);
    default:
        return 0;
    }
}

size_t query_reply_size(const struct query_request *request, unsigned index, const struct query_reply *reply)
{
    const struct query_parameter *parameter = &query_table[request->opcode].parameters[index];
    size_t room = query_is_written(parameter->kind) ? query_size(request, index) : 0;
    if (parameter->kind != QUERY_ARRAY)
        return room;
    size_t filled = parameter->size * reply->number;
    return filled < room ? filled : room;
}
