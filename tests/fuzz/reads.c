/* readfix's parser of FASTA and FASTQ, in both passes. The lines come from memory, and a refusal jumps back here. */
#include "../../apps/readfix/lines.h"
#include "../../apps/readfix/reader.h"
#include "../../apps/readfix/team.h"
#include "fuzz.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

static struct lines {
    const char *next, *end;
    uint64_t number;
} whole_input, open_inputs[MAX_FILES];

static jmp_buf refusal;
static struct reader *reader;

void fail(const char *format, ...)
{
    (void)format;
    longjmp(refusal, 1);
}

void *allocate(size_t count, size_t size)
{
    return calloc(count, size);
}

/* The path is the file's index. */
struct lines *lines_open(const char *path)
{
    open_inputs[*path - '0'] = whole_input;
    return &open_inputs[*path - '0'];
}

void lines_close(struct lines *lines)
{
    (void)lines;
}

bool lines_next(struct lines *lines, struct line *line)
{
    if (lines->next == lines->end)
        return false;
    const char *stop = memchr(lines->next, '\n', lines->end - lines->next);
    *line = (struct line){lines->next, (stop ? stop : lines->end) - lines->next};
    lines->next += line->length + (stop != NULL);
    lines->number++;
    return true;
}

uint64_t lines_number(const struct lines *lines)
{
    return lines->number;
}

double lines_fraction(const struct lines *lines)
{
    return lines->next == lines->end;
}

static void read_all(const struct options *options, struct survey *survey)
{
    static struct reads reads;
    static char names[BATCH_NAME_BYTES];
    static uint32_t name_starts[BATCH_READS + 1];
    static struct read_note notes[BATCH_READS];
    struct batch batch = {.host = &reads, .names = names, .name_starts = name_starts, .notes = notes};
    reader = reader_open(options, survey);
    while (reader_fill(reader, &batch)) {
        EXPECT(!notes[batch.count - 1].mate_follows);
        for (uint32_t i = 0; i < batch.count; i++) {
            EXPECT(reads.starts[i + 1] - reads.starts[i] <= MAX_READ_BASES + 1);
            /* The kernel packs a quality into 7 bits. */
            for (uint32_t at = reads.starts[i]; at + 1 < reads.starts[i + 1]; at++)
                EXPECT(reads.qualities[at] > 0);
        }
    }
    reader_close(reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct options options = {.file_count = 1 + size % 2, .inputs = {"0", "1"}, .phred = size % 5 ? 0 : 64};
    struct survey survey = {0};
    whole_input = (struct lines){(const char *)data, (const char *)data + size, 0};
    if (setjmp(refusal)) {
        free(reader);
        return 0;
    }
    read_all(&options, &survey);
    read_all(&options, &survey);
    return 0;
}
