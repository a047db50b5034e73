/* Marked with laps alone, as SPH-EXA's timers do it. */
#include <dvfs.h>

#include "steps.h"

int main(int count, char **words) {
    int step;
    fake_use(0);
    dvfs_lap(NULL);
    for (step = 0; goes_on(step, words[count - 1]); step++) {
        fake_launch(COMPUTE);
        dvfs_lap("compute");
        fake_launch(MEMORY);
        dvfs_lap("memory");
    }
    fake_finish();
    fake_report();
    return 0;
}
