#include "plan/input/text_stream.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* UTF-16 grows by at most half when it becomes UTF-8, so a block always fits a piece. */
enum { BLOCK = TEXT_STREAM_PIECE / 2, GZIP_WINDOW = 15 + 16 };

#define NOT_TEXT "it is neither a ledger nor text. Unpack it, or save it as CSV"
#define DATABASE_MARK "SQLite format 3"

struct text_stream {
    FILE *file;
    const char *problem;
    bool gzip, in_member, utf16;
    z_stream input; /* `next_in` and `avail_in` are what is left of `raw`, also where the file is not gzipped */
    iconv_t converter;
    size_t size; /* of the text that waits in `unpacked` */
    unsigned char raw[BLOCK];
    char unpacked[BLOCK];
};

static bool has_input(struct text_stream *stream)
{
    if (!stream->input.avail_in) {
        stream->input.next_in = stream->raw;
        stream->input.avail_in = (uInt)fread(stream->raw, 1, BLOCK, stream->file);
        if (ferror(stream->file))
            stream->problem = strerror(errno);
    }
    return stream->input.avail_in > 0;
}

static void copy_some(z_stream *input)
{
    uInt size = input->avail_in < input->avail_out ? input->avail_in : input->avail_out;
    input->next_out = mempcpy(input->next_out, input->next_in, size);
    input->next_in += size;
    input->avail_in -= size;
    input->avail_out -= size;
}

/* gzread would not do: it takes a damaged header between two members for the end of the file. */
static void inflate_some(struct text_stream *stream)
{
    z_stream *input = &stream->input;
    if (!stream->in_member && *input->next_in == 0) { /* tapes and block devices pad a file with zeros */
        input->next_in++;
        input->avail_in--;
        return;
    }
    int result = inflate(input, Z_NO_FLUSH);
    stream->in_member = result != Z_STREAM_END;
    if (result == Z_STREAM_END)
        inflateReset(input);
    else if (result != Z_OK)
        stream->problem = result == Z_BUF_ERROR ? "its gzip data is cut short. Copy it again"
                                                : "its gzip data is damaged. Copy it again";
}

static void fill(struct text_stream *stream)
{
    stream->input.next_out = (Bytef *)stream->unpacked + stream->size;
    stream->input.avail_out = (uInt)(BLOCK - stream->size);
    while (stream->input.avail_out && (has_input(stream) || stream->in_member) && !stream->problem) {
        if (stream->gzip)
            inflate_some(stream);
        else
            copy_some(&stream->input);
    }
    stream->size = BLOCK - stream->input.avail_out;
}

static bool starts_with(const struct text_stream *stream, const char *mark)
{
    return stream->size >= strlen(mark) && memcmp(stream->unpacked, mark, strlen(mark)) == 0;
}

static void consume(struct text_stream *stream, size_t size)
{
    stream->size -= size;
    memmove(stream->unpacked, stream->unpacked + size, stream->size);
}

static void refuse_other_formats(struct text_stream *stream)
{
    static const struct {
        const char *mark, *problem;
    } formats[] = {
        {"BZh9", "it is packed with bzip2. Unpack it, or pipe it from bzcat into /dev/stdin"},
        {"\3757zXZ", "it is packed with xz. Unpack it, or pipe it from xzcat into /dev/stdin"},
        {"\x28\xb5\x2f\xfd", "it is packed with zstd. Unpack it, or pipe it from zstdcat into /dev/stdin"},
        {"PK\3\4", "it is a workbook or a zip archive. Unpack it, or save it as CSV"},
        {"PAR1", "it is a Parquet file. Save it as CSV"},
        {"{", "it is JSON. Save it as CSV, or run sacct with --parsable2 and without --json"},
        {DATABASE_MARK, "it is a gzipped database. Unpack it"},
    };
    for (size_t i = 0; i < sizeof formats / sizeof *formats && !stream->problem; i++)
        if (starts_with(stream, formats[i].mark))
            stream->problem = formats[i].problem;
}

struct text_stream *text_stream_open(FILE *file)
{
    struct text_stream *stream = calloc(1, sizeof *stream);
    if (!stream || inflateInit2(&stream->input, GZIP_WINDOW) != Z_OK) {
        free(stream);
        return NULL;
    }
    stream->file = file;
    stream->gzip = has_input(stream) && stream->raw[0] == 0x1f && stream->raw[1] == 0x8b;
    fill(stream);
    refuse_other_formats(stream);
    if (starts_with(stream, "\xef\xbb\xbf")) {
        consume(stream, 3);
    } else if (starts_with(stream, "\xff\xfe") || starts_with(stream, "\xfe\xff")) {
        /* Excel's "Unicode text" and PowerShell's redirection write UTF-16, with a byte order mark. */
        stream->converter = iconv_open("UTF-8", "UTF-16");
        stream->utf16 = (intptr_t)stream->converter != -1;
    }
    return stream;
}

void text_stream_close(struct text_stream *stream)
{
    if (!stream)
        return;
    if (stream->utf16)
        iconv_close(stream->converter);
    inflateEnd(&stream->input);
    free(stream);
}

bool text_stream_is_database(const struct text_stream *stream)
{
    return !stream->gzip && starts_with(stream, DATABASE_MARK);
}

size_t text_stream_read(struct text_stream *stream, char *out)
{
    fill(stream);
    if (stream->problem || !stream->size)
        return 0;
    char *from = stream->unpacked, *to = out;
    size_t left = stream->size, room = TEXT_STREAM_PIECE;
    if (stream->utf16) {
        /* iconv stops before a character that is invalid or cut by the block's end. That one opens the next block, and
         * if nothing can be converted then, it is invalid. */
        (void)iconv(stream->converter, &from, &left, &to, &room);
    } else {
        to = mempcpy(to, from, left);
        left = 0;
    }
    if (left == stream->size || memchr(out, '\0', to - out))
        stream->problem = NOT_TEXT;
    consume(stream, stream->size - left);
    return stream->problem ? 0 : (size_t)(to - out);
}

const char *text_stream_problem(const struct text_stream *stream)
{
    return stream->problem;
}
