#include "reader.h"

#include "lines.h"
#include "mates.h"
#include "team.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FASTA_QUALITY = '!' + 20 };

struct source {
    const char *path;
    struct lines *lines;
    struct line line;
    bool held;      /* `line` is the next record's first */
    char mark;      /* @ or >, once known */
    uint64_t start; /* the line where the current record starts */
    struct read_note note;
    unsigned char lowest, highest; /* of the qualities so far */

    /* Set if a line of the last record's qualities may really have been the next record's name. */
    struct shortfall {
        uint64_t line;
        size_t qualities, bases;
    } shortfall;
};

struct reader {
    unsigned count, phred;
    struct source sources[MAX_FILES];
    struct survey *survey;
    bool has_single; /* a read had no mate beside it */
};

struct reader *reader_open(const struct options *options, struct survey *survey)
{
    struct reader *reader = allocate(1, sizeof *reader);
    *reader = (struct reader){.count = options->file_count, .phred = options->phred, .survey = survey};
    for (unsigned i = 0; i < reader->count; i++)
        reader->sources[i] = (struct source){
            .path = options->inputs[i],
            .lines = lines_open(options->inputs[i]),
            .note = {.file = i, .quality_shift = survey->quality_shifts[i]},
            .lowest = UINT8_MAX,
        };
    return reader;
}

/* Illumina's pipelines before 1.8 wrote qualities from -5 to a little over 40 with an offset of 64. With an offset of
 * 33, Illumina's reach 42, other short reads 50, and long reads 93. */
static bool is_phred_64(const struct source *s, unsigned stated)
{
    enum { LOWEST_64 = 64 - 5, HIGHEST_64 = 64 + 46, HIGHEST_ILLUMINA_33 = 33 + 42, HIGHEST_SHORT_33 = 33 + 50 };
    if (stated == 64 && s->lowest < LOWEST_64)
        fail("%s has the quality \"%c\", so it is not in Phred+64. Leave out --phred.", s->path, s->lowest);
    if (stated || s->mark != '@')
        return stated == 64 && s->mark == '@';
    if (s->lowest < LOWEST_64 || s->highest <= HIGHEST_ILLUMINA_33 || s->highest > HIGHEST_64)
        return false;
    if (s->highest <= HIGHEST_SHORT_33)
        fail("the qualities of %s run from \"%c\" to \"%c\", which fits Phred+33 and Phred+64. Give --phred 33 or 64.",
             s->path, s->lowest, s->highest);
    return true;
}

void reader_close(struct reader *reader)
{
    struct survey *survey = reader->survey;
    for (unsigned i = 0; i < reader->count; i++) {
        lines_close(reader->sources[i].lines);
        if (!survey->done)
            survey->quality_shifts[i] = is_phred_64(&reader->sources[i], reader->phred) ? 64 - 33 : 0;
    }
    if (!survey->done)
        survey->interleaved = reader->count == 1 && !reader->has_single;
    survey->done = true;
    free(reader);
}

__attribute__((format(printf, 2, 3))) static _Noreturn void reject(const struct source *s, const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fail("%s, line %" PRIu64 ": %s", s->path, lines_number(s->lines), cause);
}

static _Noreturn void reject_truncated(const struct source *s)
{
    reject(s, "the file ends inside the record that starts on line %" PRIu64, s->start);
}

static bool is_base(char c)
{
    return (unsigned char)((c | ('a' - 'A')) - 'a') < 26 || c == '.';
}

static bool is_quality(char c)
{
    return c >= '!' && c <= '~';
}

/* The first loop has no exit, so that it is vectorised. */
static inline void check_line(const struct source *s, bool (*is_valid)(char), const char *what)
{
    const char *text = s->line.text;
    unsigned char invalid = 0;
    for (size_t i = 0; i < s->line.length; i++)
        invalid |= !is_valid(text[i]);
    for (size_t i = 0; invalid; i++) {
        if (!is_valid(text[i]) && text[i] >= ' ' && text[i] <= '~')
            reject(s, "\"%c\" in column %zu is not a %s", text[i], i + 1, what);
        if (!is_valid(text[i]))
            reject(s, "the byte 0x%02x in column %zu is not a %s", (unsigned char)text[i], i + 1, what);
    }
}

static _Noreturn void reject_qualities(const struct source *s, struct shortfall found)
{
    fail("%s, line %" PRIu64 ": %zu qualities for %zu bases", s->path, found.line, found.qualities, found.bases);
}

/* Puts the next record's name after the batch's last, but does not count it. Until the record is read, a second call
 * gives the same name. */
static bool peek_name(struct source *s, struct batch *batch)
{
    for (; !s->held; s->held = s->line.length != 0)
        if (!lines_next(s->lines, &s->line))
            return false;
    char mark = s->line.text[0];
    if (!s->mark && mark != '@' && mark != '>')
        reject(s, "expected @ or >. The input must be FASTQ or FASTA in ASCII or UTF-8, plain or gzipped.");
    if (s->mark && mark != s->mark && s->shortfall.line)
        reject_qualities(s, s->shortfall);
    if (s->mark && mark != s->mark)
        reject(s, "expected a record that starts with %c", s->mark);
    s->mark = mark;
    if (memchr(s->line.text, '\r', s->line.length))
        reject(s, "a carriage return stands inside the line. Lines must end with LF or CRLF.");
    if (s->line.length >= MAX_NAME_BYTES)
        reject(s, "the name is longer than %d bytes", MAX_NAME_BYTES - 2);
    char *end = mempcpy(batch->names + batch->name_starts[batch->count], s->line.text, s->line.length);
    *end++ = '\n';
    batch->name_starts[batch->count + 1] = end - batch->names;
    return true;
}

/* Takes the lines up to the + of FASTQ or the next > of FASTA, and returns their length. */
static size_t read_bases(struct source *s, char *bases)
{
    size_t length = 0;
    while (lines_next(s->lines, &s->line)) {
        if (s->line.length && s->line.text[0] == (s->mark == '@' ? '+' : '>')) {
            s->held = s->mark == '>';
            return length;
        }
        check_line(s, is_base, s->mark == '@' && length ? "base, and the record has had no + line" : "base");
        if (length + s->line.length > MAX_READ_BASES)
            reject(s, "the read is longer than %d bases, the most that readfix corrects", MAX_READ_BASES);
        memcpy(bases + length, s->line.text, s->line.length);
        length += s->line.length;
    }
    if (s->mark == '@' || lines_number(s->lines) == s->start)
        reject_truncated(s);
    return length;
}

/* Qualities may be wrapped, whether or not the bases are. A line of them may start with @, so only their number ends
 * them. Too few would then swallow the next record, but its lines are not of one width, as wrapped lines are. */
static void read_qualities(struct source *s, char *qualities, size_t length)
{
    struct shortfall found = {.line = lines_number(s->lines) + 1, .bases = length};
    bool bases_wrapped = found.line > s->start + 3, uneven = false;
    s->shortfall.line = 0;
    for (size_t width = 0; found.qualities < length; found.qualities += s->line.length) {
        if (!lines_next(s->lines, &s->line)) {
            if (bases_wrapped || !found.qualities)
                reject_truncated(s);
            reject_qualities(s, s->shortfall.line ? s->shortfall : found);
        }
        size_t total = found.qualities + s->line.length;
        if (found.qualities && s->line.length && s->line.text[0] == '@' && !s->shortfall.line)
            s->shortfall = found;
        width = width ? width : s->line.length;
        uneven |= total < length ? s->line.length != width : s->line.length > width;
        if (s->shortfall.line && (uneven || total > length))
            reject_qualities(s, s->shortfall);
        if (total > length)
            reject_qualities(s, (struct shortfall){found.line, total, length});
        check_line(s, is_quality, "quality");
        memcpy(qualities + found.qualities, s->line.text, s->line.length);
    }
}

static void rebase_qualities(struct source *s, char *qualities, size_t length)
{
    unsigned char lowest = s->lowest, highest = s->highest, shift = s->note.quality_shift;
    for (size_t i = 0; i < length; i++) {
        unsigned char quality = qualities[i];
        lowest = quality < lowest ? quality : lowest;
        highest = quality > highest ? quality : highest;
        qualities[i] = (char)(quality - shift);
    }
    s->lowest = lowest;
    s->highest = highest;
}

static bool read_record(struct source *s, struct batch *batch)
{
    if (!peek_name(s, batch))
        return false;
    s->held = false;
    s->start = lines_number(s->lines);
    struct reads *reads = batch->host;
    uint32_t start = reads->starts[batch->count];
    size_t length = read_bases(s, reads->bases + start);
    if (s->mark == '@') {
        read_qualities(s, reads->qualities + start, length);
        rebase_qualities(s, reads->qualities + start, length);
    } else {
        memset(reads->qualities + start, FASTA_QUALITY, length);
    }
    reads->bases[start + length] = '\n';
    batch->notes[batch->count] = s->note;
    reads->starts[++batch->count] = start + length + 1;
    return true;
}

static const char *name_of(const struct batch *batch, uint32_t read)
{
    return batch->names + batch->name_starts[read];
}

static int word_length(const char *text)
{
    size_t length = strcspn(text, " \t\n");
    return length < 200 ? (int)length : 200;
}

/* Reads a record of a lone file, and the next too if that is its mate. Names that leave a doubt make mates only where
 * the whole file pairs up, which the first pass finds out. */
static bool read_from_one_file(struct reader *reader, struct batch *batch)
{
    struct source *s = &reader->sources[0];
    if (!read_record(s, batch))
        return false;
    uint32_t first = batch->count - 1;
    enum kinship needed = !reader->survey->done || reader->survey->interleaved ? MAYBE_MATES : MATES;
    bool paired = peek_name(s, batch) && mates_compare(name_of(batch, first), name_of(batch, first + 1)) >= needed;
    batch->notes[first].mate_follows = paired;
    reader->has_single |= !paired;
    return !paired || read_record(s, batch);
}

static bool read_from_two_files(struct reader *reader, struct batch *batch)
{
    struct source *sources = reader->sources;
    bool more = read_record(&sources[0], batch);
    if (read_record(&sources[1], batch) != more)
        fail("%s, line %" PRIu64 ": this read has no mate, because %s has ended", sources[!more].path,
             sources[!more].start, sources[more].path);
    if (!more)
        return false;
    const char *a = name_of(batch, batch->count - 2), *b = name_of(batch, batch->count - 1);
    if (mates_compare(a, b) == UNRELATED)
        fail("%s, line %" PRIu64 ": \"%.*s\" is not the mate of \"%.*s\" (%s, line %" PRIu64 ")", sources[1].path,
             sources[1].start, word_length(b + 1), b + 1, word_length(a + 1), a + 1, sources[0].path, sources[0].start);
    batch->notes[batch->count - 2].mate_follows = true;
    return true;
}

/* Whether two more reads of the longest kind fit, so that mates are never parted. */
static bool has_room(const struct batch *batch)
{
    return batch->count + MAX_FILES <= BATCH_READS &&
           batch->host->starts[batch->count] + MAX_FILES * (MAX_READ_BASES + 1) <= BATCH_BYTES &&
           batch->name_starts[batch->count] + MAX_FILES * MAX_NAME_BYTES <= BATCH_NAME_BYTES;
}

bool reader_fill(struct reader *reader, struct batch *batch)
{
    batch->count = batch->host->starts[0] = batch->name_starts[0] = 0;
    while (has_room(batch) && (reader->count == 1 ? read_from_one_file : read_from_two_files)(reader, batch))
        continue;
    batch->fraction = lines_fraction(reader->sources[0].lines);
    return batch->count;
}
