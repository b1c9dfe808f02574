#include "profile/record.h"

#include "base/buffer.h"
#include "base/map.h"

uint64_t record_name_of(const char *text, size_t *length)
{
    *length = strnlen(text, RECORD_LONGEST_NAME);
    return hash_bytes(0, text, *length);
}

size_t record_name_size(size_t length)
{
    return sizeof(struct record) + round_up(length + 1, RECORD_ALIGNMENT);
}

void record_write_name(void *out, uint64_t name, const char *text, size_t length)
{
    struct record *record = memset(out, 0, record_name_size(length));
    *record = (struct record){.type = RECORD_NAME, .size = record_name_size(length), .name = name};
    memcpy(record + 1, text, length);
}

static size_t least_size(const struct record *record)
{
    switch (record->type) {
    case RECORD_NAME:
        return record_name_size(0);
    case RECORD_CALL:
        return sizeof(struct call_record);
    case RECORD_BYTES:
        return sizeof(struct bytes_record);
    default:
        return record_is_work(record) ? sizeof(struct work_record) : sizeof *record;
    }
}

/* About 36 years either way. */
static bool is_time(int64_t time)
{
    return time > -(1LL << 60) && time < 1LL << 60;
}

const struct record *record_next(struct record_reader *reader)
{
    size_t left = (size_t)(reader->end - reader->at);
    const struct record *record = (const struct record *)reader->at;
    if (left < sizeof *record || record->size > left || record->size % RECORD_ALIGNMENT ||
        record->size < least_size(record) || !is_time(record->start) || !is_time(record->end))
        return NULL;
    if (record->type == RECORD_NAME && (!record->name || reader->at[record->size - 1] != '\0'))
        return NULL;
    reader->at += record->size;
    return record;
}
