// Calls three of rocPRIM's algorithms. It is only compiled.
#include <hip/hip_runtime.h>

#include <rocprim/rocprim.hpp>

#ifndef FACTOR
#define FACTOR 3
#endif
#ifndef ITEMS
#define ITEMS 4
#endif

struct Scale {
    __device__ int operator()(int value) const { return FACTOR * value; }
};

using Tuning = rocprim::reduce_config<256, ITEMS, rocprim::block_reduce_algorithm::using_warp_reduce>;

void call(void* storage, size_t bytes, int* ints, double* doubles, short* shorts, size_t count) {
#ifdef ADDED
    (void)rocprim::transform(shorts, shorts, count, rocprim::identity<short>());
#endif
    (void)rocprim::transform(ints, ints, count, Scale());
    (void)rocprim::inclusive_scan(storage, bytes, ints, ints, count, rocprim::plus<int>());
    (void)rocprim::reduce<Tuning>(storage, bytes, doubles, doubles, count, rocprim::plus<double>());
}

int main() {}
