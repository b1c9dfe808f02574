#include "account/account.h"
#include "base/log.h"
#include "base/options.h"
#include "cli/commands/commands.h"
#include "cli/support/table.h"
#include "plan/input/job_file.h"
#include "plan/model/turns.h"
#include "plan/report/page.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

/* About what an H100 draws. */
enum { IDLE_WATTS = 70, AWAKE_WATTS = 120, BUSY_WATTS = 400 };
enum { MOST_WATTS = 100000, JOBS_PER_GPU = 8, LEAST_MEMORY = 1 << 20, LONGEST_PAUSE = 86400 };

static int read_part(enum option_id id, double most, double *out)
{
    int status = option_real(id, "%", 0, most, out);
    *out /= 100;
    return status;
}

/* Negative if it is not stated. */
static int read_watts(enum option_id id, double *out)
{
    *out = -1;
    return option_text(id) ? option_real(id, "W", 0, MOST_WATTS, out) : 0;
}

static int read_memory(struct model *model)
{
    if (option_size(OPTION_GPU_MEMORY, &model->gpu_memory) < 0)
        return -EINVAL;
    if (model->gpu_memory < 64 * LEAST_MEMORY)
        return option_refuse(OPTION_GPU_MEMORY, "a size with its unit, such as 80G");
    model->job_memory = model->gpu_memory / JOBS_PER_GPU;
    if (option_text(OPTION_JOB_MEMORY) && option_size(OPTION_JOB_MEMORY, &model->job_memory) < 0)
        return -EINVAL;
    if (model->job_memory < LEAST_MEMORY || model->job_memory > model->gpu_memory)
        return option_refuse(OPTION_JOB_MEMORY, "a size with its unit, from 1M to the --gpu-memory");
    return 0;
}

static int read_swapping(struct model *model)
{
    if (!option_is_stated(OPTION_SWAP)) {
        enum option_id other = option_is_stated(OPTION_PAUSE) ? OPTION_PAUSE : OPTION_SWAP_RATE;
        if (!option_is_stated(other))
            return 0;
        log_error("--%s changes only a plan that swaps. Give --swap too, such as --swap 256G.",
                  option_table[other].flag);
        return -EINVAL;
    }
    if (option_size(OPTION_SWAP, &model->swap_size) < 0 || option_size(OPTION_SWAP_RATE, &model->swap_rate) < 0 ||
        option_real(OPTION_PAUSE, "s", 0, LONGEST_PAUSE, &model->pause_seconds) < 0)
        return -EINVAL;
    if (model->swap_size && model->swap_size < LEAST_MEMORY)
        return option_refuse(OPTION_SWAP, "a size with its unit, such as 256G, or 0 for no swapping");
    if (model->swap_size && model->gpu_memory > TURNS_MOST_MEMORY)
        return option_refuse(OPTION_GPU_MEMORY, "at most 4T in a plan that swaps");
    if (model->swap_rate < TURNS_LEAST_RATE || model->swap_rate > 1ULL << 44)
        return option_refuse(OPTION_SWAP_RATE, "the size that is copied in a second, with its unit, from 2G to 16T");
    return 0;
}

static int read_model(struct model *model)
{
    unsigned policy, warm_seconds;
    if (option_choice(OPTION_POLICY, &policy) < 0 || option_number(OPTION_WARM_IDLE, 0, INT_MAX, &warm_seconds) < 0 ||
        option_number(OPTION_SERVER_GPUS, 1, ACCOUNT_MAX_DEVICES, &model->server_gpus) < 0 || read_memory(model) < 0 ||
        read_part(OPTION_BUSY, 100, &model->job_busy) < 0 || read_part(OPTION_OVERHEAD, 1000, &model->overhead) < 0 ||
        read_part(OPTION_SWITCHING, 90, &model->switching) < 0 || read_watts(OPTION_WATTS, &model->busy_watts) < 0 ||
        read_watts(OPTION_IDLE_WATTS, &model->idle_watts) < 0 ||
        read_watts(OPTION_AWAKE_WATTS, &model->awake_watts) < 0 || read_swapping(model) < 0)
        return -EINVAL;
    if (model->job_busy > 0 && model->job_busy < 0.01 && !strchr(option_text(OPTION_BUSY), '%'))
        return option_refuse(OPTION_BUSY, "a percentage such as 30, with a % sign if it is really below 1");
    model->policy = policy;
    model->warm_seconds = warm_seconds;
    return 0;
}

/* A server learns one figure for its idle device, open or not, and its ledger's joules are those above that. */
static int complete_watts(struct model *model, const struct trace *trace)
{
    if (model->idle_watts < 0 && trace->idle_ledgers)
        model->idle_watts = trace->idle_watts;
    if (model->awake_watts < 0)
        model->awake_watts = model->idle_watts < 0 ? AWAKE_WATTS : model->idle_watts;
    if (model->idle_watts < 0)
        model->idle_watts = IDLE_WATTS;
    if (model->busy_watts < 0)
        model->busy_watts = fmax(BUSY_WATTS, model->awake_watts);
    if (model->idle_watts <= model->awake_watts && model->awake_watts <= model->busy_watts)
        return 0;
    log_error(
        "a GPU would draw %.4g W idle, %.4g W awake and %.4g W busy. Give --idle-watts, --awake-watts and --watts "
        "in rising order.",
        model->idle_watts, model->awake_watts, model->busy_watts);
    return -EINVAL;
}

static int read_sweep(struct sweep *sweep)
{
    for (const char *at = option_text(OPTION_SIZES); at && *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        char word[16];
        snprintf(word, sizeof word, "%.*s", (int)strcspn(at, ", "), at);
        if (sweep->asked_count == SWEEP_MOST_ASKED ||
            !option_parse_number(word, 1, TRACE_MOST_GPUS, &sweep->asked[sweep->asked_count++]))
            return option_refuse(OPTION_SIZES, "up to 64 numbers of GPUs, such as 4,8,16");
    }
    if (option_text(OPTION_NODES) && option_number(OPTION_NODES, 1, TRACE_MOST_GPUS, &sweep->nodes) < 0)
        return -EINVAL;
    return option_real(OPTION_SLOWDOWN, "x", 1, 1000000, &sweep->bound);
}

static int complete_sweep(struct sweep *sweep, const struct trace *trace)
{
    char advice[80];
    snprintf(advice, sizeof advice, "at least %u, since one job has that many GPUs", trace->widest);
    sweep->nodes = sweep->nodes ? sweep->nodes : trace->peak;
    for (size_t i = 0; i < sweep->asked_count; i++)
        if (sweep->asked[i] < trace->widest)
            return option_refuse(OPTION_SIZES, advice);
    return sweep->nodes < trace->widest ? option_refuse(OPTION_NODES, advice) : 0;
}

static bool is_same_file(const char *first, const char *second)
{
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static int check_files(char **files)
{
    for (char **file = files; *file; file++) {
        if (option_text(OPTION_HTML) && is_same_file(*file, option_text(OPTION_HTML)))
            return option_refuse(OPTION_HTML, "a file that is not an input");
        for (char **earlier = files; earlier < file; earlier++) {
            if (is_same_file(*earlier, *file)) {
                log_error("\"%s\" and \"%s\" are the same file. Name it once.", *earlier, *file);
                return -EINVAL;
            }
        }
    }
    return 0;
}

static void add_row(struct table *table, const struct summary *summary, const struct outcome *outcome)
{
    struct short_text cells[SUMMARY_COLUMNS];
    summary_row(summary, outcome, cells);
    table_row(table);
    for (size_t i = 0; i < summary->columns; i++)
        table_cell(table, "%s", cells[i].text);
    table_cell(table, "%s", summary_remark(summary, outcome));
}

static void print_tables(const struct summary *summary)
{
    char header[200] = "";
    for (size_t i = 0; i < summary->columns; i++)
        text_append(header, sizeof header, "%s\t", summary_headings[i]);
    for (char *at = header; *at; at++)
        *at = (char)toupper(*at);
    printf(SUMMARY_CAVEAT " %s\n\n", summary->subject);
    struct table table = table_create(summary->without_swap ? "rrrrrrrrrrrl" : "rrrrrrrrrl", header);
    for (size_t i = 0; i < summary->sweep->count; i++)
        add_row(&table, summary, &summary->sweep->pools[i]);
    add_row(&table, summary, &summary->sweep->baseline);
    table_finish(&table, stdout);
    printf("\n%s\n\n", summary->verdict);
    table = table_create("lll", "INPUT\tSOURCE\tVALUE");
    for (const struct input *input = summary->inputs; input < summary->inputs + summary->input_count; input++) {
        table_row(&table);
        table_cell(&table, "%s", input->name);
        table_cell(&table, "%s", input->source);
        table_cell(&table, "%s", input->value);
    }
    table_finish(&table, stdout);
}

static int plan(char **files, struct trace *trace, struct model *model, struct sweep *sweep, bool as_json)
{
    for (char **file = files; *file; file++)
        if (job_file_read(trace, *file) < 0)
            return EXIT_FAILURE;
    if (complete_watts(model, trace) < 0)
        return EXIT_USAGE;
    if (trace_complete(trace, model) < 0)
        return EXIT_FAILURE;
    if (complete_sweep(sweep, trace) < 0)
        return EXIT_USAGE;
    struct sweep without_swap = *sweep;
    struct model queueing = *model;
    queueing.swap_size = 0;
    if (sweep_run(sweep, trace, model) < 0 || (model->swap_size && sweep_run(&without_swap, trace, &queueing) < 0))
        return EXIT_FAILURE;
    struct summary summary;
    summary_init(&summary, trace, model, sweep, model->swap_size ? &without_swap : NULL);
    if (as_json) {
        json_t *json = summary_to_json(&summary);
        print_json("plan", json);
        json_decref(json);
    } else {
        print_tables(&summary);
    }
    return !option_text(OPTION_HTML) || page_write(option_text(OPTION_HTML), &summary, files) == 0 ? EXIT_SUCCESS
                                                                                                   : EXIT_FAILURE;
}

int plan_main(char **operands)
{
    struct model model = {0};
    struct sweep sweep = {0};
    bool as_json;
    if (read_model(&model) < 0 || read_sweep(&sweep) < 0 || option_switch(OPTION_JSON, &as_json) < 0 ||
        check_files(operands) < 0 || (option_text(OPTION_HTML) && page_check_file(option_text(OPTION_HTML)) < 0))
        return EXIT_USAGE;
    struct trace trace = {.gpu_memory = model.gpu_memory};
    int status = plan(operands, &trace, &model, &sweep, as_json);
    trace_fini(&trace);
    return status;
}
