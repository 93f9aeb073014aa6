#include "broker/scheduler/batch_costs.h"

#include "shared/util/clock.h"
#include "shared/util/util.h"

/* The first run of a size pays for its memory, and any may be preempted, so the second lowest sample counts.
 */
enum { LEAST_SAMPLES = 3 };

/* One batch in this many tries a larger size than the best, and one a smaller, since costs change with the
 * load. */
enum { TRIAL_PERIOD = 32 };

/* What starting and ending a batch costs the broker, outside the time that it measures. */
#define BATCH_OVERHEAD MICROSECOND

/* A larger batch must save this part of the time, and more if it is long, since others wait for it. */
#define LEAST_GAIN 0.02
#define GAIN_PER_SECOND 0.5

/* No batch is expected to take longer, so that none runs into a time limit that its members would keep alone.
 */
#define LONGEST_BATCH SECOND

static size_t bytes_of(int size_class)
{
    return (size_t)1 << size_class;
}

static float second_lowest(const float *samples, size_t count)
{
    float lowest = MIN(samples[0], samples[1]), second = MAX(samples[0], samples[1]);
    for (size_t i = 2; i < count; i++) {
        second = MIN(second, MAX(lowest, samples[i]));
        lowest = MIN(lowest, samples[i]);
    }
    return second;
}

/* -1 if no class has a cost yet. */
static int find_best(const struct batch_costs *costs)
{
    int best = -1;
    for (int i = 0; i < SIZE_CLASSES; i++) {
        double cost = costs->classes[i].cost, seconds = cost * (double)bytes_of(i) / SECOND;
        if (cost > 0 &&
            (best < 0 || cost * (1 + LEAST_GAIN + GAIN_PER_SECOND * seconds) < costs->classes[best].cost))
            best = i;
    }
    return best;
}

/* It looks two classes ahead, since a kernel for single rows can make a pair look worse than a crowd is. */
static int choose_class(const struct batch_costs *costs, int best)
{
    uint32_t phase = costs->runs % TRIAL_PERIOD;
    if (phase == TRIAL_PERIOD / 2)
        return MAX(best - 1, 0);
    for (int next = best + 1; next <= MIN(best + 2, SIZE_CLASSES - 1); next++)
        if (costs->classes[next].cost == 0)
            return next;
    return phase == 0 ? best + 1 + (int)(costs->runs / TRIAL_PERIOD % 2) : best;
}

void batch_costs_add(struct batch_costs *costs, size_t bytes, int64_t run_time)
{
    struct size_class *own =
        &costs->classes[bytes <= 1 ? 0 : MIN(64 - __builtin_clzll(bytes - 1), SIZE_CLASSES - 1)];
    own->samples[own->count % COST_SAMPLES] = (float)(run_time + BATCH_OVERHEAD) / (float)MAX(bytes, 1);
    own->count += own->count < 2 * COST_SAMPLES ? 1 : 1 - COST_SAMPLES;
    if (own->count >= LEAST_SAMPLES)
        own->cost = second_lowest(own->samples, MIN(own->count, COST_SAMPLES));
    costs->runs++;
    int best = find_best(costs);
    if (best < 0)
        return;
    double affordable = LONGEST_BATCH / (double)costs->classes[best].cost + 1;
    costs->limit = (size_t)MIN((double)bytes_of(choose_class(costs, best)), affordable);
}
