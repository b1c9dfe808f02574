#include "cli/roam/forecast.h"

#include "account/roam.h"
#include "cli/support/table.h"

struct row {
    json_int_t kernel, size, launches;
    struct kernel_point mean;
};

/* Returns false at the end, and at a row that is malformed. */
static bool read_row(const json_t *answer, size_t index, struct row *out)
{
    return json_unpack(json_array_get(json_object_get(answer, "kernels"), index), "[I, I, I, F, F]", &out->kernel,
                       &out->size, &out->launches, &out->mean.threads, &out->mean.seconds) == 0;
}

void forecast_list_kernels(const json_t *progress, json_t *kernels)
{
    struct row row;
    for (size_t index = 0; read_row(progress, index, &row); index++) {
        for (size_t i = json_array_size(kernels); i-- > 0;)
            if (json_integer_value(json_array_get(kernels, i)) == row.kernel)
                json_array_remove(kernels, i);
        if (json_array_size(kernels) == ROAMING_MOST_KERNELS)
            json_array_remove(kernels, 0);
        json_array_append_new(kernels, json_integer(row.kernel));
    }
}

bool forecast_power(const json_t *answer, unsigned own_leases, struct device_power *out)
{
    bool is_shared = field_count(answer, "leases") > own_leases;
    *out =
        (struct device_power){is_shared ? 0 : field_number(answer, "idle_watts"), field_number(answer, "work_watts")};
    return json_is_number(json_object_get(answer, "work_watts"));
}

static bool fit_kernel(const json_t *times, json_int_t kernel, struct kernel_fit *out)
{
    enum { MOST_POINTS = 1 << ROAM_SIZE_BITS };
    struct kernel_point points[MOST_POINTS];
    size_t count = 0;
    struct row row;
    for (size_t index = 0; count < MOST_POINTS && read_row(times, index, &row); index++)
        if (row.kernel == kernel)
            points[count++] = row.mean;
    return roaming_fit(points, count, out);
}

void forecast_kernels(const json_t *progress, const json_t *times, bool is_away, struct stretch *stretch)
{
    struct row row;
    for (size_t index = 0; read_row(progress, index, &row); index++) {
        struct kernel_fit fit;
        stretch->kernels_here += (double)row.launches * row.mean.seconds;
        if (fit_kernel(times, row.kernel, &fit))
            stretch->kernels_there += (double)row.launches * roaming_predict(&fit, row.mean.threads, !is_away);
        else
            stretch->is_unknown |= !is_away;
    }
}
