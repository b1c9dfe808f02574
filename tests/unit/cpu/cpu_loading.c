/* The CPU device's driver is loaded with dlopen, which has less room for thread-local data than a program's start. */
#include <cuda.h>
#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void it_loads_and_exports_only_the_api(void **state)
{
    (void)state;
    void *driver = dlopen(CPU_DRIVER, RTLD_NOW);
    if (!driver)
        fail_msg("%s", dlerror());
    __typeof__(cuInit) *init = dlsym(driver, "cuInit");
    assert_int_equal(init ? init(0) : CUDA_ERROR_NOT_FOUND, CUDA_SUCCESS);
    assert_non_null(dlsym(driver, "cuMemAlloc_v2"));
    assert_non_null(dlsym(driver, "nvmlInit_v2"));
    assert_null(dlsym(driver, "task_submit"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_loads_and_exports_only_the_api)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
