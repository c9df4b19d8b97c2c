#include <benchmark/benchmark.h>

#include <numeric>

#include "mylib.h"

static std::vector<int> one_to(long count) {
    std::vector<int> items(count);
    std::iota(items.begin(), items.end(), 1);
    return items;
}

static void BM_sum(benchmark::State &state) {
    const long count = state.range(0);
    const auto items = one_to(count);
    long total = 0;
    for (auto _ : state) total = sum(items);
    if (total != count * (count + 1) / 2) state.SkipWithError("the sum is wrong");
}
BENCHMARK(BM_sum)->Arg(1024)->Arg(65536);

static void BM_largest(benchmark::State &state) {
    const auto items = one_to(state.range(0));
    for (auto _ : state) benchmark::DoNotOptimize(largest(items));
}
BENCHMARK(BM_largest)->Arg(65536);
