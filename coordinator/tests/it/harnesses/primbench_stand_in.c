// A stand-in for a primbench binary on a GPU at 30 degrees: it follows the command line and the
// schema 4 output, and measures nothing. Its headline rate, the last batch's, is misleading.
#include <regex.h>
#include <stdio.h>

#include "cases.h"

int main(int argc, char** argv) {
    const char *filter = ".", *path = "results.json";
    int dry = 0, batches = 0;
    double min_temp = 50, min_secs = 1, timeout = 10, batch_ms = 100, size = 134217728;
    for (int i = 1; i < argc; i++) {
        const char* flag = argv[i];
        if (!strcmp(flag, "--dry")) dry = 1;
        else if (!strcmp(flag, "--output-batches")) batches = 1;
        else if (++i == argc) return 1;
        else if (!strcmp(flag, "--filter")) filter = argv[i];
        else if (!strcmp(flag, "--json-out")) path = argv[i];
        else if (!strcmp(flag, "--size")) size = atof(argv[i]);
        else if (!strcmp(flag, "--min-gpu-temp")) min_temp = atof(argv[i]);
        else if (!strcmp(flag, "--min-secs")) min_secs = atof(argv[i]);
        else if (!strcmp(flag, "--noise-timeout-secs")) timeout = atof(argv[i]);
        else if (!strcmp(flag, "--min-gpu-ms-per-batch")) batch_ms = atof(argv[i]);
        else if (strcmp(flag, "--max-gpu-temp") && strcmp(flag, "--spaces-per-indent")) return 1;
    }
    regex_t pattern;
    if (min_secs > timeout || regcomp(&pattern, filter, REG_EXTENDED)) return 1;

    FILE* out = fopen(path, "w");
    fprintf(out, "{\"context\":{\"results_version\":\"4.0.0\",\"general\":{\"algorithm\":\"scan\"},"
                 "\"settings\":{\"size\":%.0f,\"dry\":%s}},\"specializations\":[",
            size, dry ? "true" : "false");
    const char* separator = "";
    for (int i = 0; i < CASE_COUNT; i++) {
        char name[64];
        snprintf(name, sizeof name, "cfg: { bs: 256 }, kind: %s", CASES[i]);
        if (regexec(&pattern, name, 0, NULL, 0)) continue;
        fflush(out);
        if (!dry && (min_temp > 30 || batch_ms > 10)) return 1;
        const double ms = dry ? 0 : 16 * milliseconds(CASES[i]) * noise();
        fprintf(out, "%s{\"name\":\"%s\",\"items\":1000,\"items_per_second\":500000,"
                     "\"calls\":{\"kernel_calls_per_batch\":16}", separator, name);
        if (batches) {
            fprintf(out, ",\"batches\":[{\"batch_ms\":%g},{\"batch_ms\":%g},{\"batch_ms\":32}]",
                    ms * 0.999, ms);
        }
        fputs("}", out);
        separator = ",";
    }
    fputs("],\"summary\":{}}", out);
    return !*separator;
}
