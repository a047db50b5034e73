/* What the time-stepping programs share. They run until a file appears, or for a number of steps. */
#include <stdlib.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif
void fake_use(int device), fake_launch(int tag), fake_finish(void), fake_report(void);
#ifdef __cplusplus
}
#endif

enum { COMPUTE, MEMORY, MAX_STEPS = 2000 };

static int goes_on(int step, const char *until) {
    return atoi(until) ? step < atoi(until) : step < MAX_STEPS && access(until, F_OK);
}
