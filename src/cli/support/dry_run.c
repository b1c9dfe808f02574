#include "cli/support/dry_run.h"

#include "cli/support/exit_status.h"
#include "cli/support/timing.h"
#include "job/pool_options.h"
#include "pool/search.h"

#include <stdio.h>

static void print_offer(const struct candidate *candidate)
{
    const struct offer *offer = &candidate->offer;
    const char *source = json_string_value(json_object_get(candidate->answer, "energy_source"));
    char seconds[24] = "-", joules[40] = "-";
    if (offer->eligible && offer->seconds >= 0)
        snprintf(seconds, sizeof seconds, "%.3g s", offer->seconds);
    if (offer->eligible && offer->joules >= 0)
        snprintf(joules, sizeof joules, "%.4g J%s", offer->joules,
                 source && strcmp(source, "estimate") == 0 ? " (estimate)" : "");
    printf("%-22s %-30s %4u %6u %5.2f %7.0f us %9s  %s\n", control_client_name(&candidate->client), offer->device,
           offer->available, offer->contention.leases, offer->contention.load, offer->latency * 1e6, seconds, joules);
}

static void print_plan(const struct search *search, bool waiting, double seconds)
{
    const struct offer *best = NULL;
    fputs(waiting ? "Would wait for" : "Would use", stdout);
    for (size_t i = 0; i < search->count; i++) {
        const struct candidate *candidate = search_candidate(search, i);
        const json_t *devices = json_object_get(candidate->answer, "devices");
        for (unsigned taken = 0; taken < search->takes[i]; taken++) {
            printf("%s%s", best ? "," : " ", control_client_name(&candidate->client));
            if (!waiting)
                printf("/%d", (int)json_integer_value(json_array_get(devices, taken)));
            best = best ? best : &candidate->offer;
        }
    }
    const struct fanout *fanout = &search->fanout;
    const char *reason = fanout->list.takes_all ? "the list names the devices"
                         : waiting              ? "no server has room now"
                                                : policy_reason(&search->goal, best);
    printf(": %s.\nAsked %zu of %zu servers in %.1f ms.\n\n", reason, fanout->candidate_count, fanout->list.count,
           seconds * 1e3);
    printf("%-22s %-30s %4s %6s %5s %10s %9s  %s\n", "SERVER", "DEVICE", "FREE", "LEASES", "LOAD", "LATENCY", "TIME",
           "ENERGY");
    for (size_t i = 0; i < search->count; i++)
        print_offer(search_candidate(search, i));
}

int dry_run(struct request *request)
{
    request->trial = true;
    double start = timing_now();
    struct search search;
    struct pool_config config;
    bool opened = pool_read_options(&config) == 0 && search_open(&search, &config, request) == 0;
    pool_config_fini(&config);
    if (!opened)
        return EXIT_RUN_FAILED;
    bool now = search_plan(&search), planned = now || (request->wait && search_plan_to_wait(&search));
    if (planned)
        print_plan(&search, !now, timing_now() - start);
    else
        search_explain_refusal(&search);
    search_close(&search);
    return planned ? EXIT_SUCCESS : EXIT_RUN_FAILED;
}
