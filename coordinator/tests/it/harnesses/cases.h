// The cases of the three benchmark programs. commit.h sets HEAD to 0 or 1.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commit.h"

// Sorted, as primbench sorts them. `slow` is part of another's name.
static const char* const CASES[] = {
#if HEAD
    "added",
#endif
    "crashing", "hanging",
#if !HEAD
    "removed",
#endif
    "slow", "slowly", "untouched",
};
enum { CASE_COUNT = sizeof CASES / sizeof *CASES };

// How long a call of a case takes, if it ends at all.
static double milliseconds(const char* name) {
    if (HEAD && !strcmp(name, "crashing")) abort();
    if (HEAD && !strcmp(name, "hanging")) sleep(600);
    return HEAD && !strcmp(name, "slow") ? 1.25 : 1.0;
}

// Stands in for the noise between processes: up to 0.1%.
static inline double noise(void) { return 1 + getpid() * 37 % 101 * 1e-5; }
