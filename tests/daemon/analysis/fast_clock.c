/* LD_PRELOAD library that advances CLOCK_MONOTONIC by 30 s at each reading on a thread of the analysis pool. */
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    static __thread long shift;
    char name[16] = "";
    long status = syscall(SYS_clock_gettime, clock, now);
    prctl(PR_GET_NAME, name);
    if (clock == CLOCK_MONOTONIC && strcmp(name, "analyses") == 0) now->tv_sec += shift += 30;
    return status;
}
