#include "ptx/program.h"

#include "base/mapping_hint.h"
#include "ptx/compile/compile.h"
#include "ptx/emit/layout.h"
#include "ptx/parse/image.h"
#include "ptx/parse/module.h"
#include "ptx/run/host.h"
#include "ptx/run/thread_pool.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct kernel {
    struct ptx_kernel public; /* first, so that a pointer to it can be cast to this structure */
    struct ptx_program *program;
    struct symbol *symbol;
    uint32_t dynamic_offset;

    pthread_mutex_t lock; /* held while preparing; storing `entry` publishes `library` and `needs` */
    kernel_entry *_Atomic entry;
    void *library;
    struct kernel_needs needs;
};

struct ptx_program {
    struct job *job; /* its arena holds this structure and all that it points to, except `data` */
    struct module *module;
    pthread_mutex_t translating; /* held while a kernel is translated; also guards `hashed` and `hash` */
    bool hashed;
    uint8_t hash[32];
    struct kernel *kernels;
    struct ptx_variable *variables;
    size_t kernel_count, variable_count;
    uint8_t *data; /* constants, other variables, managed ones, and a guard page */
    size_t data_bytes, const_bytes;
};

struct load {
    const void *const *images;
    size_t count;
    struct ptx_program *program;
    void **linked;
    size_t *linked_size;
};

static struct module *parse_images(struct job *job, const struct load *load)
{
    struct job_text text = {0};
    job_append(job, &text, "", 0);
    for (size_t i = 0; i < load->count; i++) {
        if (!load->images[i])
            job_fail(job, CUDA_ERROR_INVALID_VALUE, "the image is a null pointer");
        if (i)
            job_append(job, &text, "\n", 1);
        image_append_ptx(job, load->images[i], &text);
    }
    return parse_module(job, text.bytes);
}

static void place_variables(struct job *job, struct ptx_program *program)
{
    enum { CONSTANT, ORDINARY, MANAGED, GROUPS };
    size_t page = sysconf(_SC_PAGESIZE);
    size_t used = 0;
    for (int group = 0; group < GROUPS; group++) {
        for (struct symbol *symbol = program->module->variables; symbol; symbol = symbol->next) {
            if (!symbol->defined || group != (symbol->constant ? CONSTANT : symbol->managed ? MANAGED : ORDINARY))
                continue;
            /* A GPU aligns variables more than they ask for, and programs rely on it by reading them 16 bytes at a
             * time. */
            size_t alignment = symbol->size >= 16 && symbol->alignment < 16 ? 16 : symbol->alignment;
            symbol->offset = round_up_to(used, group == MANAGED ? page : alignment);
            used = symbol->offset + symbol->size;
            program->variable_count++;
        }
        if (group == CONSTANT)
            program->const_bytes = used;
    }
    program->variables = job_alloc(job, program->variable_count * sizeof *program->variables);
    program->data_bytes = round_up_to(used, page) + page;
}

static void describe_kernel(struct job *job, struct ptx_program *program, struct symbol *symbol, struct kernel *kernel)
{
    const struct function *function = symbol->function;
    struct layout layout = layout_kernel(job, program->module, symbol);
    if (layout.dynamic_offset > PTX_MAX_SHARED_BYTES)
        job_fail_at(job, program->module->source, symbol->at,
                    "this kernel has %lu bytes of shared memory; the limit is %d", layout.shared_bytes,
                    PTX_MAX_SHARED_BYTES);
    struct ptx_param *params = job_alloc(job, function->param_count * sizeof *params);
    size_t index = 0;
    for (const struct symbol *param = function->params; param; param = param->next)
        params[index++] = (struct ptx_param){param->offset, param->size};
    *kernel = (struct kernel){
        .public = {.name = symbol->name,
                   .params = params,
                   .param_count = function->param_count,
                   .param_bytes = function->param_bytes,
                   .shared_bytes = layout.shared_bytes,
                   .local_bytes = layout.local_bytes,
                   .const_bytes = program->const_bytes,
                   .max_threads = function->max_threads,
                   .target_sm = function->target_sm},
        .program = program,
        .symbol = symbol,
        .dynamic_offset = layout.dynamic_offset,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    memcpy(kernel->public.required_block, function->required_block, sizeof function->required_block);
}

static void initialize_variable(const struct ptx_program *program, const struct symbol *symbol)
{
    uint8_t *bytes = program->data + symbol->offset;
    if (symbol->initial.length)
        memcpy(bytes, symbol->initial.bytes, symbol->initial.length);
    for (const struct relocation *r = symbol->relocations; r; r = r->next) {
        uint64_t address = 0;
        if (r->target->kind == SYMBOL_FUNCTION)
            address = function_pointer(r->target);
        else if (r->target->defined)
            address = (uintptr_t)program->data + r->target->offset + r->addend;
        address >>= 8 * r->first_byte;
        memcpy(bytes + r->offset, &address, r->bytes);
    }
}

/* This is the last step of loading, so that no later failure can leak the mapping. */
static void map_variables(struct job *job, struct ptx_program *program)
{
    program->data = mapping_hint_map(program->data_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (program->data == MAP_FAILED)
        job_fail(job, CUDA_ERROR_OUT_OF_MEMORY, "no memory is left for a module's %zu bytes of variables",
                 program->data_bytes);
    size_t page = sysconf(_SC_PAGESIZE);
    mprotect(program->data + program->data_bytes - page, page, PROT_NONE);
    struct ptx_variable *variable = program->variables;
    for (const struct symbol *symbol = program->module->variables; symbol; symbol = symbol->next) {
        if (!symbol->defined)
            continue;
        initialize_variable(program, symbol);
        *variable++ = (struct ptx_variable){symbol->name, program->data + symbol->offset, symbol->size, symbol->managed,
                                            symbol->constant};
    }
}

static void load_program(struct job *job, void *user)
{
    struct load *load = user;
    struct ptx_program *program = job_alloc(job, sizeof *program);
    *program = (struct ptx_program){.module = parse_images(job, load), .translating = PTHREAD_MUTEX_INITIALIZER};
    place_variables(job, program);
    program->kernels = job_alloc(job, program->module->function_count * sizeof *program->kernels);
    for (struct symbol *symbol = program->module->functions; symbol; symbol = symbol->next)
        if (symbol->defined && symbol->function->kernel)
            describe_kernel(job, program, symbol, &program->kernels[program->kernel_count++]);
    map_variables(job, program);
    load->program = program;
}

CUresult ptx_program_load(const void *image, struct ptx_error *error, struct ptx_program **program)
{
    struct load load = {.images = &image, .count = 1};
    struct job *job;
    CUresult result = job_run(load_program, &load, error, &job);
    if (result != CUDA_SUCCESS)
        return result;
    load.program->job = job;
    *program = load.program;
    return CUDA_SUCCESS;
}

/* The parser links the units of one text, so the linked image is the inputs' PTX, checked and joined. */
static void link_images(struct job *job, void *user)
{
    struct load *load = user;
    const char *text = parse_images(job, load)->source;
    *load->linked_size = strlen(text) + 1;
    *load->linked = strdup(text);
    if (!*load->linked)
        job_fail(job, CUDA_ERROR_OUT_OF_MEMORY, "out of memory while linking PTX");
}

CUresult ptx_link(const void *const *images, size_t count, struct ptx_error *error, void **image, size_t *size)
{
    struct load load = {.images = images, .count = count, .linked = image, .linked_size = size};
    return job_run(link_images, &load, error, NULL);
}

void ptx_program_destroy(struct ptx_program *program)
{
    if (!program)
        return;
    for (size_t i = 0; i < program->kernel_count; i++)
        if (program->kernels[i].library)
            dlclose(program->kernels[i].library);
    munmap(program->data, program->data_bytes);
    job_destroy(program->job);
}

size_t ptx_program_kernel_count(const struct ptx_program *program)
{
    return program->kernel_count;
}

struct ptx_kernel *ptx_program_kernel(struct ptx_program *program, size_t index)
{
    return &program->kernels[index].public;
}

struct ptx_kernel *ptx_program_find_kernel(struct ptx_program *program, const char *name)
{
    for (size_t i = 0; i < program->kernel_count; i++)
        if (strcmp(program->kernels[i].public.name, name) == 0)
            return &program->kernels[i].public;
    return NULL;
}

size_t ptx_program_variable_count(const struct ptx_program *program)
{
    return program->variable_count;
}

const struct ptx_variable *ptx_program_variable(const struct ptx_program *program, size_t index)
{
    return &program->variables[index];
}

const struct ptx_variable *ptx_program_find_variable(const struct ptx_program *program, const char *name)
{
    for (size_t i = 0; i < program->variable_count; i++)
        if (strcmp(program->variables[i].name, name) == 0)
            return &program->variables[i];
    return NULL;
}

struct preparation {
    struct kernel *kernel;
    struct translation translation;
};

static void translate(struct job *job, void *user)
{
    struct preparation *p = user;
    p->translation = translate_kernel(job, p->kernel->program->module, p->kernel->symbol);
}

static struct kernel_id id_of(const struct kernel *kernel)
{
    struct ptx_program *program = kernel->program;
    struct kernel_id id = {.number = kernel - program->kernels};
    pthread_mutex_lock(&program->translating);
    if (!program->hashed)
        compile_hash_module(program->module->source, program->hash);
    program->hashed = true;
    pthread_mutex_unlock(&program->translating);
    memcpy(id.module_hash, program->hash, sizeof id.module_hash);
    return id;
}

static CUresult build(struct kernel *kernel, const struct kernel_id *id, struct ptx_error *error)
{
    struct preparation preparation = {.kernel = kernel};
    struct job *job;
    pthread_mutex_lock(&kernel->program->translating);
    CUresult result = job_run(translate, &preparation, error, &job);
    pthread_mutex_unlock(&kernel->program->translating);
    if (result != CUDA_SUCCESS)
        return result;
    result = compile_translation(&preparation.translation, id, error, &kernel->library);
    job_destroy(job);
    return result;
}

static CUresult prepare_locked(struct kernel *kernel, struct ptx_error *error)
{
    struct kernel_id id = id_of(kernel);
    CUresult result = (kernel->library = compile_find_cached(&id)) ? CUDA_SUCCESS : build(kernel, &id, error);
    if (result != CUDA_SUCCESS)
        return result;
    const void *needs = dlsym(kernel->library, KERNEL_NEEDS_SYMBOL);
    if (needs) {
        memcpy(&kernel->needs, needs, sizeof kernel->needs);
        kernel->entry = (kernel_entry *)dlsym(kernel->library, KERNEL_ENTRY_SYMBOL);
    }
    return kernel->entry ? CUDA_SUCCESS : ptx_error_set(error, CUDA_ERROR_OPERATING_SYSTEM, "%s", dlerror());
}

CUresult ptx_kernel_prepare(struct ptx_kernel *public, struct ptx_error *error)
{
    struct kernel *kernel = (struct kernel *)public;
    if (kernel->entry)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&kernel->lock);
    CUresult result = kernel->entry ? CUDA_SUCCESS : prepare_locked(kernel, error);
    pthread_mutex_unlock(&kernel->lock);
    return result;
}

bool ptx_kernel_polls(const struct ptx_kernel *public)
{
    return ((const struct kernel *)public)->needs.spins;
}

static bool takes_shape(const struct kernel *kernel, const struct ptx_launch *launch)
{
    static const uint32_t max_grid[3] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
    uint64_t threads = 1;
    for (size_t i = 0; i < 3; i++) {
        uint32_t required = kernel->public.required_block[i];
        threads *= launch->block[i];
        if (!launch->grid[i] || launch->grid[i] > max_grid[i] || !threads || threads > kernel->public.max_threads ||
            (required && required != launch->block[i]))
            return false;
    }
    return launch->dynamic_shared_bytes <= PTX_MAX_SHARED_BYTES - kernel->dynamic_offset;
}

CUresult ptx_kernel_run(struct ptx_kernel *public, const struct ptx_launch *launch, struct ptx_error *error)
{
    static atomic_uint_least64_t launches;
    struct kernel *kernel = (struct kernel *)public;
    if (!takes_shape(kernel, launch))
        return ptx_error_set(
            error, CUDA_ERROR_INVALID_VALUE,
            "the kernel %.200s cannot run as %ux%ux%u blocks of %ux%ux%u threads with %u bytes of dynamic "
            "shared memory",
            public->name, launch->grid[0], launch->grid[1], launch->grid[2], launch->block[0], launch->block[1],
            launch->block[2], launch->dynamic_shared_bytes);
    CUresult result = ptx_kernel_prepare(public, error);
    if (result != CUDA_SUCCESS)
        return result;

    /* A kernel may take the address of a parameter and expect its declared alignment. */
    _Alignas(128) uint8_t params[PTX_MAX_PARAM_BYTES];
    if (public->param_bytes)
        memcpy(params, launch->params, public->param_bytes);
    /* Cooperative groups synchronise the grid through this. They expect its size, and then the barrier's counter. */
    uint32_t grid_workspace[2] = {sizeof grid_workspace, 0};
    struct run run = {
        .launch = launch,
        .name = public->name,
        .entry = kernel->entry,
        .needs = kernel->needs,
        .block = {.nsmid = ptx_core_count(),
                  .dynamic_shared_bytes = launch->dynamic_shared_bytes,
                  .total_shared_bytes = public->shared_bytes + launch->dynamic_shared_bytes,
                  .gridid = ++launches,
                  .grid_workspace = launch->cooperative ? (uintptr_t)grid_workspace : 0,
                  .const_bytes = kernel->program->const_bytes,
                  .params = params,
                  .data = kernel->program->data,
                  .host = &host_functions},
        .block_count = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2],
        .error = error,
    };
    memcpy(run.block.nctaid, launch->grid, sizeof launch->grid);
    memcpy(run.block.ntid, launch->block, sizeof launch->block);
    return thread_pool_run(&run);
}
