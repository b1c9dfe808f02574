/* A module's code, as a move looks for its variables. */
#include "worker/move/symbols.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *code = fuzz_text(data, size);
    struct buffer names = {0};
    const char *obstacle = symbols_list(code, size, 9, &names);
    EXPECT(obstacle || !names.size || names.bytes[names.size - 1] == '\0');
    free(names.bytes);
    free(code);
    return 0;
}
