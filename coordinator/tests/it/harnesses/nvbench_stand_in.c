// A stand-in for an older NVBench binary with one benchmark and two axes: it follows the command line,
// logs as it goes, writes its JSON only at exit, and measures nothing.
#include <stdio.h>

#include "cases.h"

static int list(void) {
    printf("{\"benchmarks\": [{\"name\": \"copy\", \"index\": 0, \"axes\": [\n"
           "{\"name\": \"Kind\", \"type\": \"string\", \"flags\": \"\", \"values\": [");
    for (int i = 0; i < CASE_COUNT; i++) printf("%s{\"input_string\": \"%s\"}", i ? "," : "", CASES[i]);
    puts("]},\n{\"name\": \"N\", \"type\": \"int64\", \"flags\": \"pow2\","
         " \"values\": [{\"input_string\": \"20\", \"value\": 1048576}]}]}]}");
    return 0;
}

int main(int argc, char** argv) {
    FILE *json = NULL, *log = stdout;
    const char* kinds[64];
    double ms[64];
    int count = 0, is_short = 0;
    for (int i = 1; i < argc; i++) {
        const char* flag = argv[i];
        if (!strcmp(flag, "--jsonlist-benches")) return list();
        if (!strcmp(flag, "--help")) return puts("--min-samples --min-time --max-noise") < 0;
        if (++i == argc) return 1;
        if (!strcmp(flag, "--jsonbin")) json = fopen(argv[i], "w");
        else if (!strcmp(flag, "--md")) log = fopen(argv[i], "w");
        else if (!strcmp(flag, "--benchmark") && !strcmp(argv[i], "0")) kinds[count++] = NULL;
        else if (!strcmp(flag, "--axis") && !strncmp(argv[i], "Kind=", 5)) kinds[count - 1] = argv[i] + 5;
        else if (!strcmp(flag, "--min-time")) is_short = 1;
        else if (!strcmp(flag, "--min-samples") || !strcmp(flag, "--max-noise")) continue;
        else if (strcmp(flag, "--timeout") && strcmp(argv[i], "N[pow2]=20")) return 1;
    }

    if (!is_short) return 1;
    fputs("# Log\n\n```\n", log);
    for (int i = 0; i < count; i++) {
        fprintf(log, "Run:  [%d/%d] copy [Device=0 Kind=%s N=2^20]\n", i + 1, count, kinds[i]);
        fflush(log);
        ms[i] = milliseconds(kinds[i]) * noise();
        fprintf(log, "Pass: Cold: %.6fms GPU, 9.000000ms CPU, 0.50s total GPU, 500x \n", ms[i]);
    }
    fputs("```\n", log);

    fputs("{\"devices\": [], \"benchmarks\": [{\"name\": \"copy\", \"states\": [", json);
    for (int i = 0; i < count; i++) {
        fprintf(json, "%s{\"name\": \"Device=0 Kind=%s N=2^20\", \"summaries\": [{\"tag\": "
                      "\"nv/cold/time/gpu/mean\", \"data\": [{\"name\": \"value\", \"value\": \"%g\"}]}]}",
                i ? "," : "", kinds[i], ms[i] / 1e3);
    }
    fputs("]}]}\n", json);
}
