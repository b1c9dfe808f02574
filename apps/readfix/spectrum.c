#include "spectrum.h"

#include <math.h>

/* The filter needs this much for each distinct k-mer and for each solid one. With less, so many k-mers share counters
 * that erroneous ones pass for solid. */
enum { BYTES_PER_KMER = 4, BYTES_PER_SOLID_KMER = 24 };

enum { LEAST_THRESHOLD = 2 };

/* A counter holds the sum of the counts of a Poisson number of k-mers. Panjer's recursion for such a sum, run
 * backwards, gives the k-mers per counter that have each count. */
static void undo_collisions(const unsigned long long *counters, uint64_t filter_bytes, struct spectrum *spectrum)
{
    double empty = (double)filter_bytes, rates[MAX_COUNT] = {0};
    for (unsigned n = 1; n <= MAX_COUNT; n++)
        empty -= (double)counters[n];
    empty = fmax(empty, 1);
    double scale = (double)filter_bytes / COUNTERS_PER_KMER;
    double rest = spectrum->distinct = scale * log((double)filter_bytes / empty);
    for (unsigned n = 1; n < MAX_COUNT; n++) {
        double sums = 0;
        for (unsigned j = 1; j < n; j++)
            sums += j * rates[j] * (double)counters[n - j];
        rates[n] = ((double)counters[n] - sums / n) / empty;
        rest -= scale * rates[n];
        spectrum->kmers[n] = fmax(scale * rates[n], 0);
    }
    spectrum->kmers[MAX_COUNT] = fmin(fmax(rest, 0), (double)counters[MAX_COUNT] / COUNTERS_PER_KMER);
}

/* A count at the genome's peak or a little past it: that of the upper quartile of all occurrences, which errors do
 * not reach. Saturated counters hide occurrences, which only lowers it. */
static unsigned find_peak(const struct spectrum *spectrum)
{
    double all = 0, below = 0;
    for (unsigned n = 1; n <= MAX_COUNT; n++)
        all += n * spectrum->kmers[n];
    for (unsigned n = 1; n < MAX_COUNT; n++)
        if ((below += n * spectrum->kmers[n]) >= 0.75 * all)
            return n;
    return MAX_COUNT;
}

/* The valley is the rarest count below the peak. Where it is wide and empty, its start serves low coverage best. */
static void choose_threshold(struct spectrum *spectrum)
{
    const double *kmers = spectrum->kmers;
    unsigned peak = find_peak(spectrum), valley = LEAST_THRESHOLD;
    for (unsigned n = valley; n <= peak; n++)
        valley = kmers[n] < kmers[valley] ? n : valley;
    double highest = 0;
    for (unsigned n = valley + 1; n <= peak; n++)
        highest = fmax(highest, kmers[n]);
    spectrum->flat = highest <= 1.2 * kmers[valley];
    while (valley > LEAST_THRESHOLD && (spectrum->flat || kmers[valley - 1] < highest / 1000))
        valley--;
    spectrum->threshold = valley;
}

struct spectrum spectrum_estimate(const unsigned long long *counters, uint64_t filter_bytes, unsigned threshold)
{
    struct spectrum spectrum = {.threshold = threshold};
    undo_collisions(counters, filter_bytes, &spectrum);
    if (!threshold)
        choose_threshold(&spectrum);
    spectrum.solid = spectrum.distinct;
    for (unsigned n = 1; n < spectrum.threshold; n++)
        spectrum.solid = fmax(spectrum.solid - spectrum.kmers[n], 0);
    spectrum.needed_bytes = fmax(BYTES_PER_KMER * spectrum.distinct, BYTES_PER_SOLID_KMER * spectrum.solid);
    return spectrum;
}
