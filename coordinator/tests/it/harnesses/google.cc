// A real Google Benchmark program. It measures the processor time of a busy loop, which other
// work on the machine does not change.
#include <benchmark/benchmark.h>

#include <ctime>

#include "cases.h"

static double thread_seconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char** argv) {
    benchmark::Initialize(&argc, argv);
    if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
    for (const char* name : CASES) {
        benchmark::RegisterBenchmark(name, [name](benchmark::State& state) {
            for (auto _ : state) {
                const double start = thread_seconds(), end = start + milliseconds(name) * 1e-3;
                while (thread_seconds() < end) {}
                state.SetIterationTime(thread_seconds() - start);
            }
        })->MinTime(0.005)->UseManualTime();
    }
    benchmark::RunSpecifiedBenchmarks();
}
