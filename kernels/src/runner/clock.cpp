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
