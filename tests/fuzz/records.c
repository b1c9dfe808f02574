/* What a peer with the key may put into TLS records, and what anyone may put between them. The reader must hand out
 * the data of the records before the first bad one, and nothing else. */
#include "fuzz.h"
#include "link/tls/record.h"

#include <sys/param.h>

enum { UNSEALED = 255, LONGEST_INPUT = 4096 };

static struct tls_flow writer, reader;
static uint8_t expected[LONGEST_INPUT];

/* Each step is a kind, a size and that many bytes. Returns how much data the reader may hand out. */
static size_t play(const uint8_t *step, const uint8_t *end, bool *sound)
{
    size_t total = 0;
    for (size_t size; end - step >= 2; step += 2 + size) {
        size = MIN(step[1], (size_t)(end - step) - 2);
        uint8_t kind = step[0];
        if (kind == UNSEALED) {
            memcpy(writer.bytes + writer.end, step + 2, size);
            writer.end += size;
        } else {
            EXPECT(tls_seal_begin(&writer, size) && tls_seal_add(&writer, step + 2, size) &&
                   tls_seal_end(&writer, kind));
        }
        size_t text = size;
        while (kind == 0 && text > 0)
            kind = step[2 + --text];
        *sound &= kind == TLS_DATA;
        if (kind == TLS_DATA) {
            memcpy(expected + total, step + 2, text);
            total += text;
        }
    }
    return total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t secret[TLS_SECRET_SIZE];
    if (size < 2 || size > LONGEST_INPUT)
        return 0;
    writer.end = reader.start = reader.end = reader.text_start = reader.text_end = 0;
    EXPECT(tls_flow_init(&writer, secret, true) && tls_flow_init(&reader, secret, false));
    bool sound = true;
    size_t total = play(data + 2, data + size, &sound), delivered = 0, read = 0, capacity = data[1] + 1U;
    uint8_t *buffer = malloc(capacity);
    for (ssize_t got = 0; got >= 0 && (tls_can_open(&reader) || delivered < writer.end);) {
        if (!tls_can_open(&reader)) {
            size_t piece = MIN(data[0] + 1U, writer.end - delivered);
            EXPECT(tls_make_room(&reader) >= piece);
            memcpy(reader.bytes + reader.end, writer.bytes + delivered, piece);
            reader.end += piece;
            delivered += piece;
        } else if ((got = tls_open(&reader, buffer, capacity)) > 0) {
            EXPECT(read + got <= total && memcmp(buffer, expected + read, got) == 0);
            read += got;
        }
    }
    EXPECT(!sound || read == total);
    free(buffer);
    tls_flow_fini(&writer);
    tls_flow_fini(&reader);
    return 0;
}
