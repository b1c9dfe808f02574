#include "plan/report/summary.h"

#include "base/options.h"
#include "plan/model/turns.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

const char *const summary_headings[SUMMARY_COLUMNS] = {"GPUs",         "mean wait", "p95 wait", "mean slowdown",
                                                       "p95 slowdown", "makespan",  "busy",     "energy",
                                                       "saved",        "by swap",   "swaps"};

__attribute__((format(printf, 1, 2))) static struct short_text short_format(const char *format, ...)
{
    struct short_text out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

static struct short_text in_unit(double value, const char *unit)
{
    return short_format("%.*f %s", value == 0 || value >= 100 ? 0 : value >= 10 ? 1 : 2, value, unit);
}

struct short_text summary_duration(double seconds)
{
    return seconds < 120          ? in_unit(seconds, "s")
           : seconds < 120 * 60   ? in_unit(seconds / 60, "min")
           : seconds < 48 * 3600. ? in_unit(seconds / 3600, "h")
                                  : in_unit(seconds / 86400, "days");
}

struct short_text summary_energy(double joules)
{
    return joules < 3.6e6   ? in_unit(joules / 3.6e3, "Wh")
           : joules < 3.6e9 ? in_unit(joules / 3.6e6, "kWh")
                            : in_unit(joules / 3.6e9, "MWh");
}

static double saving(const struct sweep *sweep, const struct outcome *outcome)
{
    return sweep->baseline.joules > 0 ? 1 - outcome->joules / sweep->baseline.joules : 0;
}

void summary_row(const struct summary *summary, const struct outcome *outcome, struct short_text cells[SUMMARY_COLUMNS])
{
    *cells++ = short_format("%u", outcome->gpus);
    *cells++ = summary_duration(outcome->wait.mean);
    *cells++ = summary_duration(outcome->wait.p95);
    *cells++ = short_format("%.3f", outcome->slowdown.mean);
    *cells++ = short_format("%.3f", outcome->slowdown.p95);
    *cells++ = summary_duration(outcome->makespan);
    *cells++ = short_format("%.0f%%", 100 * outcome->utilisation);
    *cells++ = summary_energy(outcome->joules);
    *cells++ = outcome->dedicated ? short_format("-") : short_format("%.1f%%", 100 * saving(summary->sweep, outcome));
    *cells++ = short_format("%zu", outcome->admitted_by_swap);
    *cells = short_format("%.0f", outcome->swaps);
}

const char *summary_remark(const struct summary *summary, const struct outcome *outcome)
{
    return outcome->dedicated ? "one in every node" : outcome == sweep_choice(summary->sweep) ? "the smallest" : "";
}

/* ---- Inputs */

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

__attribute__((format(printf, 4, 5))) static char *add_input(struct summary *summary, const char *name,
                                                             const char *source, const char *format, ...)
{
    struct input *input = &summary->inputs[summary->input_count++];
    *input = (struct input){.name = name, .source = source};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(input->value, sizeof input->value, format, arguments);
    va_end(arguments);
    return input->value;
}

/* An input that an option sets. */
#define ADD_SETTING(name, id, otherwise, ...)                                                                          \
    text_append(add_input(summary, name, option_is_stated(id) ? "given" : (otherwise), __VA_ARGS__),                   \
                sizeof summary->inputs->value, " (--%s)", option_table[id].flag)

static void add_recorded(struct summary *summary, const char *name, const char *source, size_t count)
{
    if (count)
        add_input(summary, name, source, "%zu job%s", count, plural(count));
}

static void describe_jobs(struct summary *summary, const struct model *model)
{
    const struct trace *trace = summary->trace;
    size_t count = trace_count(trace), rest;
    add_recorded(summary, "start, length and GPUs", "measured", count);
    add_recorded(summary, "GPU time", "measured", trace->measured_busy);
    if ((rest = trace->sampled_busy))
        add_input(summary, "GPU time", "sampled", "%zu job%s, from Slurm's one reading a task", rest, plural(rest));
    if ((rest = count - trace->measured_busy - trace->sampled_busy))
        ADD_SETTING("GPU time", OPTION_BUSY, "assumed", "%zu job%s, busy %g%% of the time", rest, plural(rest),
                    100 * model->job_busy);
    add_recorded(summary, "GPU memory", "measured", trace->measured_memory);
    if ((rest = count - trace->measured_memory))
        ADD_SETTING("GPU memory", OPTION_JOB_MEMORY, "assumed", "%zu job%s, %s each", rest, plural(rest),
                    SIZE_TEXT(model->job_memory));
    add_recorded(summary, "energy of work", "measured", trace->measured_joules);
    if ((rest = count - trace->measured_joules))
        ADD_SETTING("energy of work", OPTION_WATTS, "assumed", "%zu job%s, %g W while busy", rest, plural(rest),
                    model->busy_watts);
    add_recorded(summary, "cost of remoting", "measured", trace->remote);
    if ((rest = count - trace->remote))
        ADD_SETTING("cost of remoting", OPTION_OVERHEAD, "assumed", "%zu job%s, %g%% longer", rest, plural(rest),
                    100 * model->overhead);
}

static void describe_swapping(struct summary *summary, const struct model *model)
{
    ADD_SETTING("swap-size of a server", OPTION_SWAP, "assumed", "%s", SIZE_TEXT(model->swap_size));
    ADD_SETTING("cost of swapping", OPTION_SWAP_RATE, "assumed", "%s a second, out and again in",
                SIZE_TEXT(model->swap_rate));
    if (model->pause_seconds > TURNS_PAUSE_SECONDS)
        ADD_SETTING("a job's pauses", OPTION_PAUSE, "assumed", "%g s each, which ends its turn", model->pause_seconds);
    else
        ADD_SETTING("a job's pauses", OPTION_PAUSE, "assumed", "too short to end its turn");
}

static void describe_pool(struct summary *summary, const struct model *model)
{
    bool learnt = summary->trace->idle_ledgers && !option_is_stated(OPTION_IDLE_WATTS);
    ADD_SETTING("cost of sharing", OPTION_SWITCHING, "assumed", "%g%% of a GPU's time while several jobs want it",
                100 * model->switching);
    ADD_SETTING("idle power", OPTION_IDLE_WATTS, learnt ? "measured" : "assumed", "%.4g W", model->idle_watts);
    ADD_SETTING("awake power", OPTION_AWAKE_WATTS, learnt ? "measured" : "assumed", "%.4g W", model->awake_watts);
    ADD_SETTING("awake after a lease", OPTION_WARM_IDLE, "assumed", "%g s", model->warm_seconds);
    ADD_SETTING("GPUs in a server", OPTION_SERVER_GPUS, "assumed", "%u", model->server_gpus);
    ADD_SETTING("memory of a GPU", OPTION_GPU_MEMORY, "assumed", "%s", SIZE_TEXT(model->gpu_memory));
    if (model->swap_size)
        describe_swapping(summary, model);
    static const char *const policies[] = {"spread", "pack", "local-first", "time", "energy"};
    ADD_SETTING("placement", OPTION_POLICY, "assumed", "%s", policies[model->policy]);
    ADD_SETTING("nodes", OPTION_NODES, "derived", "%u; the jobs hold up to %u GPU%s at once", summary->sweep->nodes,
                summary->trace->peak, plural(summary->trace->peak));
    if (*summary->trace->ignored_columns)
        add_input(summary, "columns", "ignored", "%s", summary->trace->ignored_columns);
}

static void write_subject(struct summary *summary)
{
    const struct trace *trace = summary->trace;
    size_t count = trace_count(trace);
    text_append(summary->subject, sizeof summary->subject, "It replays %zu job%s over %s", count, plural(count),
                summary_duration(trace->seconds).text);
    const struct {
        size_t count;
        const char *which;
    } parts[] = {
        {trace->omitted[OMITTED_NO_GPU], "with no GPU"},
        {trace->omitted[OMITTED_NO_TIME], "with no time"},
        {trace->omitted[OMITTED_PART_OF_GPU], "on parts of GPUs (MIG, shards or MPS)"},
        {trace->repeated, "listed again"},
    };
    const char *lead = ", and leaves out";
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (parts[i].count) {
            text_append(summary->subject, sizeof summary->subject, "%s %zu %s", lead, parts[i].count, parts[i].which);
            lead = ",";
        }
    }
    text_append(summary->subject, sizeof summary->subject, ".");
}

static void write_verdict(struct summary *summary)
{
    const struct sweep *sweep = summary->sweep;
    const struct outcome *choice = sweep_choice(sweep);
    if (!choice) {
        text_append(summary->verdict, sizeof summary->verdict,
                    "None of these pools keeps the slowdown of 95%% of the jobs within %g. Try larger --sizes.",
                    sweep->bound);
        return;
    }
    double saved = 100 * saving(sweep, choice);
    text_append(summary->verdict, sizeof summary->verdict,
                "The smallest %s that keeps the slowdown of 95%% of the jobs within %g has %u GPU%s, against %u with "
                "one in every node, and takes %.1f%% %s energy.",
                sweep->asked_count ? "of these pools" : "pool", sweep->bound, choice->gpus, plural(choice->gpus),
                sweep->nodes, fabs(saved), saved < 0 ? "more" : "less");
}

static void compare_without_swap(struct summary *summary)
{
    const struct sweep *sweep = summary->without_swap;
    const struct outcome *choice = sweep_choice(sweep);
    if (!choice) {
        text_append(summary->verdict, sizeof summary->verdict, " Without swapping, none meets that bound.");
        return;
    }
    double saved = 100 * saving(sweep, choice);
    text_append(summary->verdict, sizeof summary->verdict,
                " Without swapping, the smallest within that bound has %u GPU%s, and takes %.1f%% %s energy.",
                choice->gpus, plural(choice->gpus), fabs(saved), saved < 0 ? "more" : "less");
}

void summary_init(struct summary *summary, const struct trace *trace, const struct model *model,
                  const struct sweep *sweep, const struct sweep *without_swap)
{
    *summary = (struct summary){.trace = trace, .sweep = sweep, .without_swap = without_swap};
    summary->columns = SUMMARY_COLUMNS - (without_swap ? 0 : SUMMARY_SWAP_COLUMNS);
    write_subject(summary);
    write_verdict(summary);
    if (without_swap)
        compare_without_swap(summary);
    describe_jobs(summary, model);
    describe_pool(summary, model);
}

/* ---- JSON */

static json_t *outcome_to_json(const struct sweep *sweep, const struct outcome *o)
{
    return json_pack("{s:i, s:f, s:f, s:f, s:f, s:f, s:f, s:f, s:f}", "gpus", o->gpus, "mean_wait", o->wait.mean,
                     "p95_wait", o->wait.p95, "mean_slowdown", o->slowdown.mean, "p95_slowdown", o->slowdown.p95,
                     "makespan", o->makespan, "utilisation", o->utilisation, "joules", o->joules, "saving",
                     saving(sweep, o));
}

static json_t *pools_to_json(const struct sweep *sweep, bool swaps)
{
    json_t *pools = json_array();
    for (const struct outcome *outcome = sweep->pools; outcome < sweep->pools + sweep->count; outcome++) {
        json_t *pool = outcome_to_json(sweep, outcome);
        if (swaps) {
            json_object_set_new(pool, "jobs_admitted_by_swap", json_integer((json_int_t)outcome->admitted_by_swap));
            json_object_set_new(pool, "swaps", json_real(outcome->swaps));
        }
        json_array_append_new(pools, pool);
    }
    return pools;
}

static json_t *choice_to_json(const struct sweep *sweep)
{
    const struct outcome *choice = sweep_choice(sweep);
    return choice ? json_integer(choice->gpus) : json_null();
}

json_t *summary_to_json(const struct summary *summary)
{
    const struct sweep *sweep = summary->sweep, *plain = summary->without_swap;
    const struct trace *trace = summary->trace;
    json_t *pools = pools_to_json(sweep, plain != NULL), *inputs = json_array(), *without_swap = NULL;
    if (plain)
        without_swap =
            json_pack("{s:o, s:o}", "smallest_pool", choice_to_json(plain), "pools", pools_to_json(plain, false));
    for (const struct input *input = summary->inputs; input < summary->inputs + summary->input_count; input++)
        json_array_append_new(
            inputs, json_pack("{s:s, s:s, s:s}", "name", input->name, "source", input->source, "value", input->value));
    return json_pack("{s:s, s:I, s:I, s:I, s:I, s:I, s:f, s:o, s:o, s:o, s:o*, s:o}", "note", SUMMARY_CAVEAT, "jobs",
                     (json_int_t)trace_count(trace), "jobs_without_gpu", (json_int_t)trace->omitted[OMITTED_NO_GPU],
                     "jobs_without_time", (json_int_t)trace->omitted[OMITTED_NO_TIME], "jobs_on_parts_of_gpus",
                     (json_int_t)trace->omitted[OMITTED_PART_OF_GPU], "jobs_repeated", (json_int_t)trace->repeated,
                     "bound", sweep->bound, "smallest_pool", choice_to_json(sweep), "baseline",
                     outcome_to_json(sweep, &sweep->baseline), "pools", pools, "without_swap", without_swap, "inputs",
                     inputs);
}
