#include "lines.h"

#include "queue.h"
#include "team.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

enum { MAX_LINE_BYTES = 64 << 10, CHUNK_BYTES = 1 << 20, CHUNKS = 4 };
enum { GZIP_BUFFER_BYTES = 128 << 10, GZIP_FIRST_BYTE = 0x1f, GZIP_WINDOW = 15 + 16 };

struct chunk {
    size_t size;
    double fraction;
    char bytes[MAX_LINE_BYTES + CHUNK_BYTES]; /* starts with room for the line that the last chunk left open */
};

struct lines {
    const char *path;
    FILE *file;
    off_t file_bytes;
    bool gzip, in_member;
    z_stream stream;
    unsigned char packed[GZIP_BUFFER_BYTES];
    pthread_t thread;
    struct queue empty, full;
    const char *trouble; /* why the chunks ended early; the thread sets it before it ends them */
    struct chunk *chunks, *current;
    const char *next, *end;
    bool ended;
    uint64_t number;
};

/* gzread would not do: it takes a damaged header between two members for the end of the file. */
static size_t inflate_chunk(struct lines *lines, char *text)
{
    z_stream *stream = &lines->stream;
    stream->next_out = (Bytef *)text;
    stream->avail_out = CHUNK_BYTES;
    while (stream->avail_out && !lines->trouble) {
        if (!stream->avail_in) {
            stream->next_in = lines->packed;
            stream->avail_in = fread(lines->packed, 1, sizeof lines->packed, lines->file);
        }
        if (!stream->avail_in && !lines->in_member)
            break;
        if (!lines->in_member && *stream->next_in == 0) { /* tapes and block devices pad a file with zeros */
            stream->next_in++;
            stream->avail_in--;
            continue;
        }
        int result = inflate(stream, Z_NO_FLUSH);
        lines->in_member = result != Z_STREAM_END;
        if (result == Z_STREAM_END)
            inflateReset(stream);
        else if (result != Z_OK)
            lines->trouble = result == Z_BUF_ERROR ? "the gzip data is cut short" : "the gzip data is damaged";
    }
    return CHUNK_BYTES - stream->avail_out;
}

static void *read_ahead(void *argument)
{
    struct lines *lines = argument;
    for (struct chunk *chunk; (chunk = queue_take(&lines->empty)); queue_put(&lines->full, chunk)) {
        char *text = chunk->bytes + MAX_LINE_BYTES;
        chunk->size = lines->gzip ? inflate_chunk(lines, text) : fread(text, 1, CHUNK_BYTES, lines->file);
        if (ferror(lines->file))
            fail("cannot read %s: %s", lines->path, strerror(errno));
        if (!chunk->size)
            break;
        chunk->fraction = (double)ftello(lines->file) / (double)lines->file_bytes;
    }
    queue_put(&lines->full, NULL);
    return NULL;
}

struct lines *lines_open(const char *path)
{
    struct lines *lines = allocate(1, sizeof *lines);
    struct stat status;
    lines->path = path;
    lines->file = fopen(path, "rb");
    if (!lines->file || stat(path, &status) != 0)
        fail("cannot read %s: %s", path, strerror(errno));
    lines->file_bytes = status.st_size;
    lines->gzip = ungetc(getc(lines->file), lines->file) == GZIP_FIRST_BYTE;
    if (inflateInit2(&lines->stream, GZIP_WINDOW) != Z_OK)
        fail("out of memory");
    lines->next = lines->end = "";
    lines->chunks = allocate(CHUNKS, sizeof *lines->chunks);
    queue_init(&lines->empty);
    queue_init(&lines->full);
    for (int i = 0; i < CHUNKS; i++)
        queue_put(&lines->empty, &lines->chunks[i]);
    lines->thread = thread_start(read_ahead, lines);
    return lines;
}

void lines_close(struct lines *lines)
{
    queue_put(&lines->empty, NULL);
    pthread_join(lines->thread, NULL);
    inflateEnd(&lines->stream);
    (void)fclose(lines->file);
    free(lines->chunks);
    free(lines);
}

static void refuse_other_formats(const struct lines *lines)
{
    static const char *const formats[][2] = {
        {"BZh", "bzip2"},  {"\3757zXZ", "xz"}, {"\x28\xb5\x2f\xfd", "zstd"},
        {"PK\3\4", "zip"}, {"BAM\1", "BAM"},   {"CRAM", "CRAM"},
        {"@HD\t", "SAM"},  {"@SQ\t", "SAM"},
    };
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        size_t length = strlen(formats[i][0]);
        if ((size_t)(lines->end - lines->next) >= length && memcmp(lines->next, formats[i][0], length) == 0)
            fail("%s, line 1: this is a %s file. Convert it to FASTQ or FASTA, plain or gzipped.", lines->path,
                 formats[i][1]);
    }
}

static void refill(struct lines *lines)
{
    struct chunk *chunk = queue_take(&lines->full);
    if (!chunk && lines->trouble)
        fail("%s, line %" PRIu64 ": %s", lines->path, lines->number + 1, lines->trouble);
    lines->ended = !chunk;
    if (!chunk)
        return;
    size_t open = lines->end - lines->next;
    lines->next = memcpy(chunk->bytes + MAX_LINE_BYTES - open, lines->next, open);
    lines->end = lines->next + open + chunk->size;
    if (!lines->current)
        refuse_other_formats(lines);
    if (lines->current)
        queue_put(&lines->empty, lines->current);
    else if (chunk->size >= 3 && memcmp(lines->next, "\xef\xbb\xbf", 3) == 0) /* an editor's byte order mark */
        lines->next += 3;
    lines->current = chunk;
}

bool lines_next(struct lines *lines, struct line *line)
{
    const char *stop = memchr(lines->next, '\n', lines->end - lines->next);
    while (!stop && !lines->ended && lines->end - lines->next <= MAX_LINE_BYTES) {
        refill(lines);
        stop = memchr(lines->next, '\n', lines->end - lines->next);
    }
    if (lines->next == lines->end)
        return false;
    lines->number++;
    *line = (struct line){lines->next, (stop ? stop : lines->end) - lines->next};
    if (line->length > MAX_LINE_BYTES)
        fail("%s, line %" PRIu64 ": the line is longer than %d bytes. This is no file of short reads.", lines->path,
             lines->number, MAX_LINE_BYTES);
    lines->next += line->length + (stop != NULL);
    for (; line->length; line->length--) {
        char last = line->text[line->length - 1];
        if (last != '\r' && last != ' ' && last != '\t')
            break;
    }
    return true;
}

uint64_t lines_number(const struct lines *lines)
{
    return lines->number;
}

double lines_fraction(const struct lines *lines)
{
    return lines->current ? lines->current->fraction : 1;
}
