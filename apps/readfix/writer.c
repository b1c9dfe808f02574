#include "writer.h"

#include "files.h"
#include "partial.h"
#include "team.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

/* A batch is compressed in pieces, in parallel. Each is a gzip member, and readers join them. */
enum { PIECE_BYTES = 256 << 10, PACKED_BYTES = PIECE_BYTES + 1024, GZIP_LEVEL = 2, GZIP_WINDOW = 15 + 16 };
enum { TEXT_BYTES = BATCH_NAME_BYTES + 2 * BATCH_BYTES + 2 * BATCH_READS, MAX_PIECES = TEXT_BYTES / PIECE_BYTES + 1 };

struct sink {
    const char *path;
    int descriptor;
    bool gzip, started;
    char *text, *end;
};

struct writer {
    const struct options *options;
    struct sink sinks[2][MAX_FILES]; /* the outputs, then the files for what is set aside */
    unsigned char (*packed)[PACKED_BYTES];
    struct outcome outcome;
};

static struct sink open_sink(const char *path)
{
    char *text = allocate(TEXT_BYTES, 1);
    return (struct sink){path, partial_open(path), files_wants_gzip(path), false, text, text};
}

struct writer *writer_open(const struct options *options)
{
    struct writer *writer = allocate(1, sizeof *writer);
    writer->options = options;
    writer->packed = allocate(MAX_PIECES, sizeof *writer->packed);
    for (unsigned i = 0; i < options->file_count; i++) {
        writer->sinks[0][i] = open_sink(options->outputs[i]);
        if (options->asides[i])
            writer->sinks[1][i] = open_sink(options->asides[i]);
    }
    return writer;
}

static void write_all(struct sink *sink, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(sink->descriptor, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR)
            fail("cannot write %s: %s", sink->path, strerror(errno));
        done += written > 0 ? written : 0;
    }
    sink->started |= size != 0;
}

static size_t pack(char *text, size_t size, unsigned char *packed)
{
    z_stream stream = {.next_in = (Bytef *)text, .avail_in = size, .next_out = packed, .avail_out = PACKED_BYTES};
    if (deflateInit2(&stream, GZIP_LEVEL, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY) != Z_OK ||
        deflate(&stream, Z_FINISH) != Z_STREAM_END)
        fail("zlib cannot compress the output");
    deflateEnd(&stream);
    return stream.total_out;
}

static void flush(struct writer *writer, struct sink *sink)
{
    size_t size = sink->end - sink->text;
    sink->end = sink->text;
    if (!sink->gzip) {
        write_all(sink, sink->text, size);
        return;
    }
    size_t pieces = (size + PIECE_BYTES - 1) / PIECE_BYTES, sizes[MAX_PIECES];
#pragma omp parallel for schedule(dynamic) if (pieces > 1)
    for (size_t i = 0; i < pieces; i++) {
        size_t left = size - i * PIECE_BYTES;
        sizes[i] = pack(sink->text + i * PIECE_BYTES, left < PIECE_BYTES ? left : PIECE_BYTES, writer->packed[i]);
    }
    for (size_t i = 0; i < pieces; i++)
        write_all(sink, writer->packed[i], sizes[i]);
}

static void append(struct sink *sink, const struct batch *batch, uint32_t read, struct verdict kept)
{
    const char *name = batch->names + batch->name_starts[read];
    uint32_t start = batch->host->starts[read] + kept.start;
    char *end = mempcpy(sink->end, name, batch->name_starts[read + 1] - batch->name_starts[read]);
    end = mempcpy(end, batch->host->bases + start, kept.length);
    if (*name == '@') {
        char *qualities = mempcpy(end, "\n+\n", 3);
        end = mempcpy(qualities, batch->host->qualities + start, kept.length);
        for (uint8_t shift = batch->notes[read].quality_shift; shift && qualities < end; qualities++)
            *qualities = (char)(*qualities + shift);
    }
    *end++ = '\n';
    sink->end = end;
}

static uint16_t length_of(const struct batch *batch, uint32_t read)
{
    return batch->host->starts[read + 1] - batch->host->starts[read] - 1;
}

/* Whether less than half of the read is solid, so that trimming would take most of it. */
static bool is_weak(const struct batch *batch, uint32_t read)
{
    return 2 * batch->host->verdicts[read].length < length_of(batch, read);
}

static void put_read(struct writer *writer, struct sink *sink, const struct batch *batch, uint32_t read, bool trim,
                     unsigned k)
{
    struct outcome *outcome = &writer->outcome;
    struct verdict verdict = batch->host->verdicts[read], whole = {.length = length_of(batch, read)};
    trim &= !is_weak(batch, read) && verdict.length < whole.length;
    append(sink, batch, read, trim ? verdict : whole);
    outcome->reads++;
    outcome->too_short += whole.length < k;
    outcome->clean += whole.length >= k && verdict.length == whole.length && !verdict.edits;
    outcome->corrected += verdict.edits != 0;
    outcome->substitutions += verdict.edits;
    outcome->trimmed += trim;
    outcome->trimmed_bases += trim ? whole.length - verdict.length : 0;
    outcome->weak += is_weak(batch, read);
}

void writer_put(struct writer *writer, const struct batch *batch, unsigned k)
{
    const struct options *options = writer->options;
    for (uint32_t read = 0, mates; read < batch->count; read += mates) {
        mates = 1 + batch->notes[read].mate_follows;
        bool aside = options->asides[0] && (is_weak(batch, read) || is_weak(batch, read + mates - 1));
        for (unsigned i = 0; i < mates; i++)
            put_read(writer, &writer->sinks[aside][batch->notes[read + i].file], batch, read + i,
                     options->trim && !aside, k);
        writer->outcome.aside += aside ? mates : 0;
    }
    for (unsigned i = 0; i < 2 * options->file_count; i++)
        flush(writer, &writer->sinks[i % 2][i / 2]);
}

struct outcome writer_close(struct writer *writer)
{
    for (unsigned i = 0; i < 2 * MAX_FILES; i++) {
        struct sink *sink = &writer->sinks[i % 2][i / 2];
        if (sink->gzip && !sink->started) /* an empty file is not gzip */
            write_all(sink, writer->packed[0], pack(sink->text, 0, writer->packed[0]));
        free(sink->text);
    }
    partial_commit_all();
    struct outcome outcome = writer->outcome;
    free(writer->packed);
    free(writer);
    return outcome;
}
