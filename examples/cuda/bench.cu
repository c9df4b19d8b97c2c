// A small CUDA benchmark that follows Google Benchmark's command line and JSON without linking it.
// commit.h says which of the two commits of demo.sh this is.

#include <regex.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "commit.h"

constexpr int THREADS = 256;
constexpr int BLOCKS = 1 << 16;
constexpr int CALLS_PER_REPETITION = 10;

__global__ void iterate(float* values, int steps) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    float value = values[at];
    for (int step = 0; step < steps; step++) value = value * 0.5f + 1.0f;
    values[at] = value;
}

__global__ void fault(float*, int) { __trap(); }

// Far past the suite's limit for a case, yet bounded in case nothing kills it.
__global__ void stall(float*, int) {
    const long long start = clock64();
    while (clock64() - start < 30'000'000'000LL) {}
}

struct Case {
    std::string name;
    void (*kernel)(float*, int);
    int blocks;
    int steps;
};

static void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    std::abort();
}

static double time_ns(const Case& test, float* values) {
    cudaEvent_t start, stop;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));
    // The untimed call warms up, and keeps the device busy while the others are queued.
    for (int call = -1; call < CALLS_PER_REPETITION; call++) {
        if (call == 0) check(cudaEventRecord(start));
        test.kernel<<<test.blocks, THREADS>>>(values, test.steps);
    }
    check(cudaEventRecord(stop));
    check(cudaEventSynchronize(stop));
    float ms;
    check(cudaEventElapsedTime(&ms, start, stop));
    return ms * 1e6 / CALLS_PER_REPETITION;
}

int main(int argc, char** argv) {
    const auto flag = [&](const std::string& name, std::string value) {
        const std::string prefix = "--benchmark_" + name + "=";
        for (int i = 1; i < argc; i++) {
            const std::string arg = argv[i];
            if (arg.rfind(prefix, 0) == 0) value = arg.substr(prefix.size());
        }
        return value;
    };
    const std::vector<Case> all = {
        {"untouched/256", iterate, BLOCKS, 256},
        {"crashing", HEAD ? fault : iterate, BLOCKS, 256},
        {"slowed", iterate, BLOCKS, HEAD ? 1152 : 1024},
        {"hanging", HEAD ? stall : iterate, HEAD ? 1 : BLOCKS, 256},
        {HEAD ? "added" : "removed", iterate, BLOCKS, 256},
        {"untouched/512", iterate, BLOCKS, 512},
        {"untouched/2048", iterate, BLOCKS, 2048},
    };
    regex_t filter;
    if (regcomp(&filter, flag("filter", ".").c_str(), REG_EXTENDED) != 0) {
        return std::fputs("--benchmark_filter is not a regular expression\n", stderr), 1;
    }
    std::vector<Case> chosen;
    for (const Case& test : all) {
        if (regexec(&filter, test.name.c_str(), 0, nullptr, 0) == 0) chosen.push_back(test);
    }
    if (flag("list_tests", "false") == "true") {
        for (const Case& test : chosen) std::puts(test.name.c_str());
        return 0;
    }

    std::FILE* out = std::fopen(flag("out", "/dev/stdout").c_str(), "w");
    if (!out) return std::perror("--benchmark_out"), 1;
    std::fputs("{\"context\": {\"executable\": \"bench\"}, \"benchmarks\": [", out);
    std::fflush(out);

    float* values;
    check(cudaMalloc(&values, sizeof(float) * BLOCKS * THREADS));
    check(cudaMemset(values, 0, sizeof(float) * BLOCKS * THREADS));
    const int repetitions = std::stoi(flag("repetitions", "1"));
    const char* separator = "";
    for (const Case& test : chosen) {
        for (int repetition = 0; repetition < repetitions; repetition++) {
            const double ns = time_ns(test, values);
            std::fprintf(out, "%s\n{\"name\": \"%s\", \"real_time\": %.1f, \"time_unit\": \"ns\"}",
                         separator, test.name.c_str(), ns);
            separator = ",";
        }
        std::fflush(out);
    }
    std::fputs("\n]}\n", out);
}
