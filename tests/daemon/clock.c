/* LD_PRELOAD library that shifts CLOCK_REALTIME by the number of seconds in the file $CLOCK_SHIFT_FILE. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    long status = syscall(SYS_clock_gettime, clock, now), shift;
    FILE *file = clock == CLOCK_REALTIME ? fopen(getenv("CLOCK_SHIFT_FILE"), "re") : NULL;
    if (file) {
        if (fscanf(file, "%ld", &shift) == 1) now->tv_sec += shift;
        fclose(file);
    }
    return status;
}
