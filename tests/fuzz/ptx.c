/* PTX text, through loading and translation to C. Nothing is compiled or run. */
#include "fuzz.h"
#include "ptx/compile/translate.h"
#include "ptx/parse/module.h"
#include "ptx/program.h"

#include <sanitizer/asan_interface.h>

/* The seeds put this in every name, and the emitter has no word that holds it. */
#define MARK "zq"

void *__real_job_alloc(struct job *job, size_t size);

/* AddressSanitizer cannot see the borders inside an arena unless it is told of them. */
void *__wrap_job_alloc(struct job *job, size_t size)
{
    enum { GAP = 16 };
    char *memory = __real_job_alloc(job, size + GAP);
    ASAN_POISON_MEMORY_REGION(memory + size, GAP);
    return memory;
}

static void translate_all(struct job *job, void *text)
{
    struct module *module = parse_module(job, text);
    for (struct symbol *symbol = module->functions; symbol; symbol = symbol->next)
        if (symbol->defined && symbol->function->kernel)
            EXPECT(!strstr(translate_kernel(job, module, symbol).source.bytes, MARK));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && (data[0] == 0xb1 || data[0] == 'P'))
        return 0; /* a wrapper or fat binary, whose caller vouches for its extent */
    char *text = fuzz_text(data, size);
    struct ptx_error error = {""};
    struct ptx_program *program;
    CUresult result = ptx_program_load(text, &error, &program);
    if (result == CUDA_SUCCESS) {
        ptx_program_destroy(program);
        result = job_run(translate_all, text, &error, NULL);
    }
    EXPECT(result == CUDA_SUCCESS || error.text[0]);
    free(text);
    return 0;
}
