#include "wire/codec.h"

#include "wire/frame.h"

#include <stdlib.h>

#define NO_ITEMS UINT64_MAX

struct writer {
    struct codec *codec;
    const uint64_t *arguments;
    struct buffer *out;
};

struct reader {
    struct codec *codec;
    const uint64_t *arguments; /* null in a reply, where the counts of nested arrays are not checked */
    uint8_t *at, *end;
};

static size_t count_items(const struct wire_items *items, const void *pointer, const void *self,
                          const uint64_t *arguments)
{
    if (!items->count)
        return 1;
    return items->count(items->count == wire_string ? pointer : self, arguments);
}

static bool fits_frame(const struct wire_items *items, uint64_t count)
{
    return count <= FRAME_LIMIT && count * items->size <= FRAME_LIMIT;
}

static size_t handle_size(enum handle_kind kind)
{
    return kind == KIND_DEVICE ? sizeof(CUdevice) : sizeof(uint64_t);
}

static void translate(struct codec *codec, enum handle_kind kind, void *field)
{
    size_t size = handle_size(kind);
    uint64_t value = 0;
    memcpy(&value, field, size);
    codec->handle(codec, kind, &value);
    memcpy(field, &value, size);
}

/* An ordinal that has no counterpart is large, and stays invalid when it is cut to a byte. */
static void translate_device_byte(struct codec *codec, uint8_t *field)
{
    uint64_t value = *field;
    codec->handle(codec, KIND_DEVICE, &value);
    *field = (uint8_t)value;
}

/* ---- Writing */

static void write_word(struct buffer *out, uint64_t word)
{
    buffer_append(out, &word, sizeof word);
}

static void write_items(struct writer *writer, const struct wire_items *items, const uint8_t *source, size_t count);

/* `copy_at` is where the item's bytes already stand in the output, which moves as it grows. */
static void write_fields(struct writer *writer, const struct wire_field *field, const uint8_t *item, size_t copy_at)
{
    for (; field->type != FIELD_END && !writer->out->failed; field++) {
        if (field->when && !field->when(item, writer->arguments))
            continue;
        uint8_t *copy = writer->out->bytes + copy_at + field->offset;
        if (field->type == FIELD_HANDLE) {
            translate(writer->codec, field->kind, copy);
        } else if (field->type == FIELD_DEVICE_BYTE) {
            translate_device_byte(writer->codec, copy);
        } else if (field->type == FIELD_STRUCT) {
            write_fields(writer, field->items.shape, item + field->offset, copy_at + field->offset);
        } else {
            const void *pointer;
            memcpy(&pointer, copy, sizeof pointer);
            memset(copy, 0, sizeof pointer);
            size_t count = pointer ? count_items(&field->items, pointer, item, writer->arguments) : 0;
            write_items(writer, &field->items, pointer, count);
        }
    }
}

static void write_items(struct writer *writer, const struct wire_items *items, const uint8_t *source, size_t count)
{
    writer->codec->malformed |= !fits_frame(items, count);
    write_word(writer->out, source ? count : NO_ITEMS);
    if (!source || writer->codec->malformed)
        return;
    size_t start = writer->out->size;
    buffer_append(writer->out, source, count * items->size);
    buffer_align(writer->out, FRAME_ALIGNMENT);
    for (size_t i = 0; items->shape && i < count; i++)
        write_fields(writer, items->shape, source + i * items->size, start + i * items->size);
}

void codec_write_request(struct codec *codec, const struct wire_call *call, const uint64_t *arguments,
                         struct buffer *out, size_t *new_at)
{
    struct writer writer = {codec, arguments, out};
    for (unsigned i = 0; i < call->count; i++) {
        const struct wire_parameter *parameter = &call->parameters[i];
        uint64_t value = arguments[i];
        if (parameter->passing & PASS_NEW) {
            *new_at = out->size;
            write_word(out, 0);
        } else if (!parameter->items.size) {
            if (parameter->kind)
                translate(codec, parameter->kind, &value);
            write_word(out, value);
        } else {
            size_t count = value ? count_items(&parameter->items, (void *)value, NULL, arguments) : 0;
            codec->malformed |= !fits_frame(&parameter->items, count);
            if (parameter->passing & PASS_IN)
                write_items(&writer, &parameter->items, (void *)value, count);
            else
                write_word(out, value ? count : NO_ITEMS);
        }
    }
}

static void visit_fields(struct codec *codec, const struct wire_field *field, const uint8_t *item,
                         const uint64_t *arguments)
{
    for (; field && field->type != FIELD_END; field++) {
        if (field->when && !field->when(item, arguments))
            continue;
        uint64_t value = 0;
        if (field->type == FIELD_HANDLE)
            translate(codec, field->kind, memcpy(&value, item + field->offset, handle_size(field->kind)));
        else if (field->type == FIELD_DEVICE_BYTE)
            translate_device_byte(codec, &(uint8_t){item[field->offset]});
        else if (field->type == FIELD_STRUCT)
            visit_fields(codec, field->items.shape, item + field->offset, arguments);
    }
}

void codec_visit_handles(struct codec *codec, const struct wire_call *call, const uint64_t *arguments)
{
    for (unsigned i = 0; i < call->count; i++) {
        const struct wire_parameter *parameter = &call->parameters[i];
        uint64_t value = arguments[i];
        if (parameter->kind)
            translate(codec, parameter->kind, &value);
        else if (value && parameter->items.shape && (parameter->passing & (PASS_IN | PASS_OUT | PASS_NEW)) == PASS_IN &&
                 count_items(&parameter->items, (void *)value, NULL, arguments))
            visit_fields(codec, parameter->items.shape, (void *)value, arguments);
    }
}

static bool is_in_reply(const struct wire_parameter *parameter, uint64_t argument, CUresult result)
{
    return argument && parameter->passing & PASS_OUT && (result == CUDA_SUCCESS || parameter->passing & PASS_IN);
}

void codec_write_reply(struct codec *codec, const struct request *request, CUresult result, struct buffer *out)
{
    struct writer writer = {codec, request->arguments, out};
    for (unsigned i = 0; i < request->call->count; i++) {
        const struct wire_parameter *parameter = &request->call->parameters[i];
        if (is_in_reply(parameter, request->arguments[i], result))
            write_items(&writer, &parameter->items, (void *)request->arguments[i], request->counts[i]);
    }
}

/* ---- Reading */

/* Returns the next `size` bytes, or null if they run past the end or anything before was malformed. */
static void *take(struct reader *reader, size_t size)
{
    size = round_up(size, FRAME_ALIGNMENT);
    reader->codec->malformed |= size > (size_t)(reader->end - reader->at);
    if (reader->codec->malformed)
        return NULL;
    reader->at += size;
    return reader->at - size;
}

static uint64_t read_word(struct reader *reader)
{
    const uint64_t *word = take(reader, sizeof *word);
    return word ? *word : NO_ITEMS;
}

static void check_count(struct codec *codec, const struct wire_items *items, const char *pointer, uint64_t count,
                        const void *self, const uint64_t *arguments)
{
    if (!pointer || codec->malformed)
        return;
    if (items->count == wire_string)
        codec->malformed = count == 0 || pointer[count - 1] != '\0';
    else if (arguments)
        codec->malformed = count != count_items(items, pointer, self, arguments);
}

static void *read_items(struct reader *reader, const struct wire_items *items, uint64_t *count);

static void read_fields(struct reader *reader, const struct wire_field *field, uint8_t *item)
{
    struct codec *codec = reader->codec;
    for (; field->type != FIELD_END && !codec->malformed; field++) {
        if (field->when && !field->when(item, reader->arguments))
            continue;
        if (field->type == FIELD_HANDLE) {
            translate(codec, field->kind, item + field->offset);
        } else if (field->type == FIELD_DEVICE_BYTE) {
            translate_device_byte(codec, item + field->offset);
        } else if (field->type == FIELD_STRUCT) {
            read_fields(reader, field->items.shape, item + field->offset);
        } else {
            uint64_t count;
            void *pointer = read_items(reader, &field->items, &count);
            if (pointer && codec->keep)
                pointer = codec->keep(codec, pointer, count * field->items.size);
            memcpy(item + field->offset, &pointer, sizeof pointer);
            check_count(codec, &field->items, pointer, count, item, reader->arguments);
        }
    }
}

static void *read_items(struct reader *reader, const struct wire_items *items, uint64_t *count)
{
    /* An empty array points to these zeros. Rules that compute a count may read through a pointer before its own count
     * has been checked, and must not read past the frame. */
    static const uint64_t nothing[64];
    *count = read_word(reader);
    if (*count == NO_ITEMS)
        return NULL;
    reader->codec->malformed |= !fits_frame(items, *count);
    uint8_t *first = take(reader, *count * items->size);
    for (size_t i = 0; first && items->shape && i < *count; i++)
        read_fields(reader, items->shape, first + i * items->size);
    return first && !*count ? (void *)nothing : first;
}

/* Outputs are aligned for anything that the driver writes, tensor maps above all. */
static void *allocate_output(struct codec *codec, struct request *request, unsigned index, size_t size)
{
    size = round_up(size + 1, 64);
    void *output = request->room + request->room_used;
    if (size <= sizeof request->room - request->room_used)
        request->room_used += size;
    else
        output = request->outputs[index] = aligned_alloc(64, size);
    codec->malformed |= !output;
    return output ? memset(output, 0, size) : NULL;
}

static void *read_pointer(struct reader *reader, struct request *request, unsigned index)
{
    const struct wire_parameter *parameter = &request->call->parameters[index];
    uint64_t *count = &request->counts[index];
    void *input = NULL;
    if (parameter->passing & PASS_IN)
        input = read_items(reader, &parameter->items, count);
    else
        *count = read_word(reader);
    if (*count == NO_ITEMS) {
        reader->codec->malformed |= (parameter->passing & PASS_REQUIRED) != 0;
        return NULL;
    }
    reader->codec->malformed |= !fits_frame(&parameter->items, *count) || (!parameter->items.count && *count != 1);
    if (!(parameter->passing & PASS_OUT) || reader->codec->malformed)
        return input;
    void *output = allocate_output(reader->codec, request, index, *count * parameter->items.size);
    return output && input ? memcpy(output, input, *count * parameter->items.size) : output;
}

void codec_read_request(struct codec *codec, const struct wire_call *call, void *bytes, size_t size,
                        struct request *request)
{
    struct reader reader = {codec, request->arguments, bytes, (uint8_t *)bytes + size};
    request->call = call;
    request->room_used = 0;
    for (unsigned i = 0; i < call->count; i++) {
        const struct wire_parameter *parameter = &call->parameters[i];
        uint64_t *argument = &request->arguments[i];
        request->outputs[i] = NULL;
        request->handles[i] = 0;
        if (parameter->passing & PASS_NEW) {
            request->handles[i] = read_word(&reader);
            codec->malformed |= handle_kind(request->handles[i]) != wire_new_kind(parameter);
            *argument = (uint64_t)allocate_output(codec, request, i, sizeof(uint64_t));
        } else if (parameter->items.size) {
            *argument = (uint64_t)read_pointer(&reader, request, i);
        } else {
            *argument = read_word(&reader);
            if (parameter->kind && parameter->kind != KIND_DEVICE)
                request->handles[i] = *argument;
            if (parameter->kind)
                translate(codec, parameter->kind, argument);
        }
    }
    codec->malformed |= reader.at != reader.end;
    for (unsigned i = 0; i < call->count; i++) {
        const struct wire_parameter *parameter = &call->parameters[i];
        if (parameter->items.count)
            check_count(codec, &parameter->items, (void *)request->arguments[i], request->counts[i], NULL,
                        request->arguments);
    }
}

void request_fini(struct request *request)
{
    for (unsigned i = 0; i < request->call->count; i++)
        if (request->outputs[i])
            free(request->outputs[i]);
}

void codec_read_reply(struct codec *codec, const struct wire_call *call, const uint64_t *arguments, CUresult result,
                      void *bytes, size_t size)
{
    if (result != CUDA_SUCCESS && !size)
        return; /* the call never reached the driver */
    struct reader reader = {codec, NULL, bytes, (uint8_t *)bytes + size};
    /* Nothing is stored before all is read: one output may be the count of another. */
    const void *outputs[CALL_MOST_PARAMETERS] = {0};
    uint64_t counts[CALL_MOST_PARAMETERS];
    for (unsigned i = 0; i < call->count; i++) {
        const struct wire_parameter *parameter = &call->parameters[i];
        if (!is_in_reply(parameter, arguments[i], result))
            continue;
        outputs[i] = read_items(&reader, &parameter->items, &counts[i]);
        codec->malformed |= counts[i] != count_items(&parameter->items, NULL, NULL, arguments);
    }
    for (unsigned i = 0; i < call->count && !codec->malformed; i++)
        if (outputs[i])
            memcpy((void *)arguments[i], outputs[i], counts[i] * call->parameters[i].items.size);
}
