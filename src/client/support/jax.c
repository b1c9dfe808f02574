#include "client/support/jax.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

typedef struct python_object python_object;
typedef int audit_hook(const char *event, python_object *arguments, void *context);

/* The client links no Python. It finds these in the program, if that is an interpreter. */
#define PYTHON_FUNCTIONS(X)                                                                                            \
    X(int, Py_IsInitialized, void)                                                                                     \
    X(void *, PyGILState_GetThisThreadState, void)                                                                     \
    X(python_object *, PyErr_Occurred, void)                                                                           \
    X(void, PyErr_Clear, void)                                                                                         \
    X(python_object *, PyImport_GetModuleDict, void)                                                                   \
    X(python_object *, PyModule_GetDict, python_object *)                                                              \
    X(python_object *, PyDict_GetItemString, python_object *, const char *)                                            \
    X(python_object *, PyUnicode_FromString, const char *)                                                             \
    X(int, PyList_Append, python_object *, python_object *)                                                            \
    X(void, Py_DecRef, python_object *)                                                                                \
    X(int, PySys_AddAuditHook, audit_hook *, void *)

struct python {
#define DECLARE(result, name, ...) result (*(name))(__VA_ARGS__);
    PYTHON_FUNCTIONS(DECLARE)
};

static atomic_bool revealed;

static bool find_python(struct python *python)
{
#define FIND(result, name, ...) (python->name = dlsym(RTLD_DEFAULT, #name)) &&
    return PYTHON_FUNCTIONS(FIND) python->Py_IsInitialized();
}

/* The client never takes the interpreter's lock: its holder may be waiting for this thread. PyGILState_Check would not
 * do here, since it says yes to every thread once the program has made a second interpreter. */
static bool holds_lock(const struct python *python)
{
    void *(*running_thread)(void) = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked");
    if (!running_thread)
        running_thread = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet"); /* its name before Python 3.13 */
    void *own = python->PyGILState_GetThisThreadState();
    return own && running_thread && running_thread() == own;
}

static void extend_list(const struct python *python)
{
    if (python->PyErr_Occurred())
        return;
    python_object *module = python->PyDict_GetItemString(python->PyImport_GetModuleDict(), "jax._src.hardware_utils");
    python_object *names = module ? python->PyModule_GetDict(module) : NULL;
    python_object *paths = names ? python->PyDict_GetItemString(names, "_NVIDIA_GPU_DEVICES") : NULL;
    python_object *path = paths ? python->PyUnicode_FromString("/dev/null") : NULL;
    if (path && python->PyList_Append(paths, path) == 0) {
        revealed = true;
        log_debug("told JAX that this machine has a GPU");
    }
    python->Py_DecRef(path);
    python->PyErr_Clear();
}

static int on_audit_event(const char *event, python_object *arguments, void *python)
{
    (void)arguments;
    if (!revealed && strcmp(event, "import") == 0)
        extend_list(python);
    return 0;
}

/* JAX_SKIP_CUDA_CONSTRAINTS_CHECK keeps JAX's plugin from calling cuInit. If another library has loaded the client
 * before JAX is imported, no client code would then run in time. So an audit hook looks again at each import. Python
 * cannot remove such a hook, so only programs with that variable get one. */
static void watch_imports(const struct python *python)
{
    static atomic_flag watching;
    static struct python kept;
    if (!getenv("JAX_SKIP_CUDA_CONSTRAINTS_CHECK") || atomic_flag_test_and_set(&watching))
        return;
    kept = *python;
    if (python->PySys_AddAuditHook(on_audit_event, &kept) < 0)
        python->PyErr_Clear();
}

/* It also runs when the client is loaded, which JAX's plugin brings about by loading cuBLAS. */
__attribute__((constructor)) void jax_reveal_devices(void)
{
    struct python python;
    if (revealed)
        return;
    if (find_python(&python) && holds_lock(&python)) {
        extend_list(&python);
        if (!revealed)
            watch_imports(&python);
    }
    /* A name that was not found must not show up in the program's next dlerror. */
    dlerror();
}
