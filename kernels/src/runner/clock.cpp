// The device's own clock, in the C++ that HIP and CUDA share.

__device__ unsigned long long now() {
#ifdef __HIP_DEVICE_COMPILE__
    return wall_clock64();
#else
    unsigned long long ticks;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ticks));
    return ticks;
#endif
}

#if defined(STAMP)
extern "C" __global__ void stamp(unsigned long long* time) {
    *time = now();
}
#elif defined(HOLD)
// Keeps the stream busy while the host queues the work behind it.
extern "C" __global__ void hold(unsigned long long* time, const unsigned long long* ticks) {
    const unsigned long long start = now(), length = *ticks;
    *time = start;
    while (now() - start < length) {
    }
}
#endif
