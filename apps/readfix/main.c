/* readfix corrects substitution errors in short reads against their own k-mer spectrum. See docs/readfix.md. */
#include "files.h"
#include "passes.h"
#include "progress.h"
#include "team.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void print_share(const char *label, uint64_t reads, const struct outcome *outcome, uint64_t bases)
{
    (void)fprintf(stderr, "%-16s %12" PRIu64 " %6.2f%%", label, reads, 100.0 * (double)reads / (double)outcome->reads);
    (void)fprintf(stderr, bases ? "  %" PRIu64 " bases\n" : "\n", bases);
}

static void print_summary(const struct options *options, const struct spectrum *spectrum, const struct outcome *o,
                          const struct job *job, const double times[4])
{
    (void)fprintf(stderr, "%-16s %12" PRIu64 "\n", "reads", o->reads);
    if (!o->reads)
        return;
    print_share("  error-free", o->clean, o, 0);
    print_share("  corrected", o->corrected, o, o->substitutions);
    print_share("  trimmed", o->trimmed, o, o->trimmed_bases);
    print_share("  weak", o->weak, o, 0);
    print_share("  set aside", o->aside, o, 0);
    print_share("  shorter than k", o->too_short, o, 0);
    (void)fprintf(stderr, "k-mers           k = %u; about %.0f distinct, %.0f solid (seen %u times or more)\n",
                  job_k(job), spectrum->distinct, spectrum->solid, spectrum->threshold);
    for (unsigned i = 0; i < options->file_count; i++)
        if (job_survey(job)->quality_shifts[i])
            (void)fprintf(stderr, "qualities        Phred+64 in %s\n", options->inputs[i]);
    (void)fprintf(stderr, "filter           %" PRIu64 " MiB, %.0f%% full, on %d rank%s\n", options->filter_bytes >> 20,
                  100 * spectrum->needed_bytes / (double)options->filter_bytes, team.size, team.size > 1 ? "s" : "");
    (void)fprintf(stderr, "seconds          %.2f starting, %.2f counting, %.2f correcting\n", times[1] - times[0],
                  times[2] - times[1], times[3] - times[2]);
}

int main(int argc, char **argv)
{
    double times[4] = {now()};
    team_init(&argc, &argv);
    struct options options = options_parse(argc, argv);
    struct writer *writer = NULL;
    if (team.rank == 0) {
        files_check(&options);
        writer = writer_open(&options);
        progress_enable(options.progress && !options.quiet);
    }
    struct job *job = job_create(&options);
    times[1] = now();
    struct spectrum spectrum = job_count(job);
    if (team.rank == 0 && spectrum.flat && spectrum.distinct > 0)
        (void)fprintf(stderr,
                      "readfix: warning: the k-mer histogram has no valley, so coverage is low or uneven. K-mers seen "
                      "%u times count as solid. Consider --no-trim.\n",
                      spectrum.threshold);
    times[2] = now();
    job_correct(job, writer);
    if (team.rank == 0) {
        struct outcome outcome = writer_close(writer);
        times[3] = now();
        if (!outcome.reads)
            (void)fprintf(stderr, "readfix: warning: %s holds no reads.\n", options.inputs[0]);
        if (!options.quiet)
            print_summary(&options, &spectrum, &outcome, job, times);
    }
    job_destroy(job);
    team_fini();
    return 0;
}
