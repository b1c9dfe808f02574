/* This is a closed queueing network with one processor-sharing station, so it has a product form, whatever the lengths
 * of the jobs' phases: that exactly the k jobs of a set want the device has a probability in proportion to
 *
 *     weight(k) * product of busy[i] in the set * product of (1 - busy[i]) outside it,
 *
 * where weight(k) is k! over the device's efficiency with 1, 2, ... k jobs. A job's speed is the sum of these terms
 * without that job, over their sum with it. All the sums are taken together, from both ends of the list. */
#include "plan/model/contention.h"

void contention_solve(const double *busy, unsigned count, double switching, double *speeds)
{
    /* chance[i][k]: that k of the first i jobs would want the device, if each were alone. */
    double chance[MODEL_MOST_SHARERS][MODEL_MOST_SHARERS];
    chance[0][0] = 1;
    for (unsigned i = 1; i < count; i++) {
        double wants = busy[i - 1], carried = 0;
        for (unsigned k = 0; k < i; k++) {
            chance[i][k] = carried + chance[i - 1][k] * (1 - wants);
            carried = chance[i - 1][k] * wants;
        }
        chance[i][i] = carried;
    }
    /* weight[k]: the mean weight if k of the jobs up to i want the device, over what the later ones may do. */
    double weight[MODEL_MOST_SHARERS + 1], stretch = 1 / (1 - switching);
    weight[0] = weight[1] = 1;
    for (unsigned k = 2; k <= count; k++)
        weight[k] = weight[k - 1] * k * stretch;
    for (unsigned i = count; i-- > 0;) {
        double without = 0;
        for (unsigned k = 0; k <= i; k++) {
            without += chance[i][k] * weight[k];
            weight[k] += busy[i] * (weight[k + 1] - weight[k]);
        }
        speeds[i] = without;
    }
    for (unsigned i = 0; i < count; i++)
        speeds[i] /= weight[0];
}
