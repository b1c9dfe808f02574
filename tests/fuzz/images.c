/* A module's file, as the client measures it and as the CPU device then looks for its PTX. */
#include "client/support/image.h"
#include "fuzz.h"
#include "ptx/parse/image.h"
#include "wire/bundle.h"

static void find_ptx(struct job *job, void *image)
{
    struct job_text text = {0};
    image_append_ptx(job, image, &text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *file = fuzz_text(data, size);
    struct buffer bundle = {0};
    struct image_pieces pieces = {0};
    if (size && !image_pieces_init(&pieces, file, size) && !image_pieces_join(&pieces, &bundle)) {
        const struct bundle_part *part = (const void *)(bundle.bytes + sizeof(struct bundle));
        EXPECT(part->size <= size);
        char *image = fuzz_text((const uint8_t *)(part + 1), part->size);
        struct ptx_error error = {""};
        EXPECT(job_run(find_ptx, image, &error, NULL) == CUDA_SUCCESS || error.text[0]);
        free(image);
    }
    image_pieces_fini(&pieces);
    buffer_reset(&bundle, 0);
    free(file);
    return 0;
}
