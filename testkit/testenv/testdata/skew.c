// Shifts the wall clock of the process that preloads it by SKEW seconds.
#define _GNU_SOURCE
#include <sys/time.h>
#include <time.h>

#ifdef __APPLE__
#define real_clock_gettime clock_gettime
#define REPLACE(name) \
    __attribute__((used, section("__DATA,__interpose"))) \
    static const void *replace_##name[] = {skewed_##name, name}
#else
// Not dlsym: it allocates, and jemalloc reads the clock while it starts.
#include <sys/syscall.h>
#include <unistd.h>
#define real_clock_gettime(id, ts) syscall(SYS_clock_gettime, id, ts)
#define REPLACE(name) extern __typeof__(name) name __attribute__((alias("skewed_" #name)))
#endif

static int skewed_clock_gettime(clockid_t id, struct timespec *ts) {
    int result = real_clock_gettime(id, ts);
    if (result == 0 && id == CLOCK_REALTIME) ts->tv_sec += SKEW;
    return result;
}

static int skewed_gettimeofday(struct timeval *tv, void *zone) {
    struct timespec ts;
    int result = skewed_clock_gettime(CLOCK_REALTIME, &ts);
    if (tv) *tv = (struct timeval){ts.tv_sec, ts.tv_nsec / 1000};
    return result;
}

static time_t skewed_time(time_t *out) {
    struct timespec ts;
    skewed_clock_gettime(CLOCK_REALTIME, &ts);
    if (out) *out = ts.tv_sec;
    return ts.tv_sec;
}

REPLACE(clock_gettime);
REPLACE(gettimeofday);
REPLACE(time);
