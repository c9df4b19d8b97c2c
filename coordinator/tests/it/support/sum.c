/* A small native runner that really works and really times it, on the CPU. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "kernel.h"

enum { ITEMS = 200000, SAMPLES = 5 };
static const char *const CASES[] = {"sum/edited", "sum/untouched"};

static unsigned long untouched(unsigned long items) {
    volatile unsigned long total = 0;
    for (unsigned long item = 0; item < items; item++) total += item;
    return total;
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void run(const char *id) {
    unsigned long (*kernel)(unsigned long) = strcmp(id, CASES[0]) ? untouched : edited;
    int right = kernel(ITEMS) == (unsigned long)ITEMS * (ITEMS - 1) / 2;
    printf("{\"case\":\"%s\",\"protocol\":1,\"status\":\"%s\",\"samples_ns\":[", id, right ? "ok" : "wrong");
    for (int sample = 0; right && sample < SAMPLES; sample++) {
        double start = now_ns();
        kernel(ITEMS);
        printf("%s%.0f", sample ? "," : "", now_ns() - start);
    }
    puts("]}");
}

int main(int count, char **arguments) {
    if (!strcmp(arguments[1], "list")) {
        for (int n = 0; n < 2; n++) printf("{\"case\":\"%s\"}\n", CASES[n]);
        return 0;
    }
    for (int n = 2; n + 1 < count; n++) {
        if (strcmp(arguments[n], "--cases")) continue;
        FILE *cases = fopen(arguments[n + 1], "r");
        for (char id[64]; fscanf(cases, "%63s", id) == 1;) run(id);
    }
    return 0;
}
