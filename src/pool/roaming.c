#include "pool/roaming.h"

#include <math.h>
#include <sys/param.h>

enum { MOST_SETBACKS = 30 };

static const double least_move_seconds = 0.5, move_bytes_per_second = 500e6;

static bool is_usable(struct kernel_point point)
{
    return point.threads >= 1 && point.threads < 1e30 && point.seconds > 1e-12 && point.seconds < 1e12;
}

/* Dividing "start + threads * slope = seconds" by the seconds gives "start * a + slope * b = 1" for each point, which
 * least squares solves. If a term comes out negative, the best fit has only the other. */
bool roaming_fit(const struct kernel_point *points, size_t count, struct kernel_fit *out)
{
    double a = 0, b = 0, aa = 0, ab = 0, bb = 0;
    *out = (struct kernel_fit){0};
    for (const struct kernel_point *point = points; point < points + count; point++) {
        if (!is_usable(*point))
            continue;
        double per_second = 1 / point->seconds, rate = point->threads / point->seconds;
        a += per_second;
        b += rate;
        aa += per_second * per_second;
        ab += per_second * rate;
        bb += rate * rate;
        out->most_threads = MAX(out->most_threads, point->threads);
    }
    if (a == 0)
        return false;
    double determinant = aa * bb - ab * ab, start = a * bb - b * ab, slope = b * aa - a * ab;
    bool has_one_size = determinant <= 1e-9 * aa * bb;
    if (has_one_size || slope <= 0) {
        out->start_seconds = a / aa;
    } else if (start <= 0) {
        out->seconds_per_thread = b / bb;
    } else {
        out->start_seconds = start / determinant;
        out->seconds_per_thread = slope / determinant;
    }
    return true;
}

double roaming_predict(const struct kernel_fit *fit, double threads, bool cautious)
{
    double known = cautious ? MIN(threads, fit->most_threads) : threads;
    double seconds = fit->start_seconds + known * fit->seconds_per_thread;
    return known < threads ? seconds * threads / known : seconds;
}

static double joules_of(struct device_power power, double host_seconds, double kernel_seconds)
{
    return power.idle_watts * (host_seconds + kernel_seconds) + power.work_watts * kernel_seconds;
}

double roaming_saving(const struct stretch *stretch, struct device_power here, struct device_power there)
{
    double host_seconds = MAX(0, stretch->seconds - MAX(stretch->busy_seconds, stretch->kernels_here));
    return joules_of(here, host_seconds, stretch->kernels_here) -
           joules_of(there, host_seconds, stretch->kernels_there);
}

double roaming_move_joules(double seconds, struct device_power here, struct device_power there)
{
    return joules_of(here, 0, seconds) + joules_of(there, 0, seconds);
}

double roaming_move_seconds(uint64_t memory, double last_seconds)
{
    return MAX(least_move_seconds + (double)memory / move_bytes_per_second, last_seconds);
}

bool roaming_weigh(struct balance *balance, const struct stretch *stretch, struct device_power here,
                   struct device_power there, double move_seconds)
{
    double sum = balance->joules + roaming_saving(stretch, here, there);
    balance->joules = stretch->is_unknown || !isfinite(sum) ? 0 : MAX(sum, 0);
    bool is_due = balance->joules > roaming_move_joules(move_seconds, here, there) * (1U << balance->setbacks);
    if (is_due)
        balance->joules = 0;
    return is_due;
}

void roaming_note_setback(struct balance *balance)
{
    *balance = (struct balance){.setbacks = MIN(balance->setbacks + 1, MOST_SETBACKS)};
}
