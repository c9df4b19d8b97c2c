/* A runner that speaks primfleet's native protocol: see docs/native-protocol.md.
 * It verifies and times two CPU functions, where a real runner would launch kernels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SAMPLES = 9, DEFAULT_BYTES = 1 << 20 };

static void fill(unsigned char *out, const unsigned char *in, size_t bytes) {
    memset(out, in[0], bytes);
}

static void reverse(unsigned char *out, const unsigned char *in, size_t bytes) {
    for (size_t at = 0; at < bytes; at++) out[at] = in[bytes - 1 - at];
}

static size_t first_index(size_t at, size_t bytes) { return (void)at, (void)bytes, 0; }
static size_t mirrored_index(size_t at, size_t bytes) { return bytes - 1 - at; }

static const struct benchmark {
    const char *id;
    void (*run)(unsigned char *out, const unsigned char *in, size_t bytes);
    /* The reference: which input byte each output byte must equal. */
    size_t (*source)(size_t at, size_t bytes);
} CASES[] = {{"bytes/fill", fill, first_index}, {"bytes/reverse", reverse, mirrored_index}};
enum { CASE_COUNT = sizeof CASES / sizeof *CASES };

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void run_case(const struct benchmark *bench, const unsigned char *in, unsigned char *out,
                     size_t bytes) {
    memset(out, 0xCD, bytes);
    bench->run(out, in, bytes);
    for (size_t at = 0; at < bytes; at++) {
        if (out[at] == in[bench->source(at, bytes)]) continue;
        printf("{\"case\":\"%s\",\"protocol\":1,\"status\":\"wrong\",\"message\":\"byte %zu differs\"}\n",
               bench->id, at);
        return;
    }

    double samples[SAMPLES];
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = now_ns();
        bench->run(out, in, bytes);
        samples[sample] = now_ns() - start;
    }
    printf("{\"case\":\"%s\",\"protocol\":1,\"status\":\"ok\",\"size\":%zu,\"samples_ns\":[", bench->id, bytes);
    for (int sample = 0; sample < SAMPLES; sample++) printf("%s%.0f", sample ? "," : "", samples[sample]);
    puts("]}");
}

static const char *option(char **arguments, const char *name) {
    for (; *arguments; arguments++)
        if (!strcmp(*arguments, name)) return arguments[1];
    return NULL;
}

static int run(char **arguments) {
    const char *path = option(arguments, "--cases");
    const char *size = option(arguments, "--size"), *seed = option(arguments, "--seed");
    size_t bytes = size ? strtoull(size, NULL, 10) : DEFAULT_BYTES;
    FILE *ids = path ? fopen(path, "r") : NULL;
    unsigned char *in = malloc(bytes), *out = malloc(bytes);
    if (!ids || !bytes || !in || !out) {
        fputs("error: `run` needs a readable --cases FILE, and a --size that fits in memory\n", stderr);
        return 2;
    }
    srand(seed ? strtoul(seed, NULL, 10) : 42);
    for (size_t at = 0; at < bytes; at++) in[at] = rand();

    for (char id[256]; fgets(id, sizeof id, ids);) {
        id[strcspn(id, "\n")] = '\0';
        for (int n = 0; n < CASE_COUNT; n++)
            if (!strcmp(id, CASES[n].id)) run_case(&CASES[n], in, out, bytes);
        /* If the next case crashes or hangs, the agent must already have this result. */
        fflush(stdout);
    }
    return 0;
}

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "run")) return run(arguments);
    if (count > 1 && !strcmp(arguments[1], "list")) {
        for (int n = 0; n < CASE_COUNT; n++) printf("{\"case\":\"%s\"}\n", CASES[n].id);
        return 0;
    }
    fputs("usage: runner list --json | run --json --cases FILE [--size BYTES] [--seed N]\n", stderr);
    return 2;
}
