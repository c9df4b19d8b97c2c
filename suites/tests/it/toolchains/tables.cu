// Kernels that read constant tables and call a function, for clang's HIP mode and for nvcc. It is only
// compiled. Each macro makes one edit.
#ifndef __CUDACC__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define __syncthreads __builtin_amdgcn_s_barrier
#define THREAD __builtin_amdgcn_workitem_id_x()
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
#else
#define THREAD threadIdx.x
#endif

#ifndef FACTOR
#define FACTOR 3
#endif
#ifndef ENTRY
#define ENTRY 5
#endif

#ifndef LEAF
#define LEAF 7
#endif

// A table that leaves offset 0 costs NVIDIA's code another instruction, so this one stays there.
__constant__ int first_table[4] = {4, 3, 2, 1};
extern "C" __global__ void look_up_first(int* out) { out[THREAD] = first_table[out[THREAD] & 3]; }

#ifdef ADDED
__constant__ int added_table[64] = {9, 8, 7};
__device__ int added_counter;
extern "C" __global__ void added(int* out) { out[THREAD] = added_table[out[0] & 63] + added_counter++; }
#endif

__constant__ int table[8] = {1, 2, 3, 4, ENTRY, 6, 7, 8};
namespace { __device__ int counter; }
__device__ __attribute__((noinline)) int leaf(int value) { return value * value + LEAF; }
__device__ __attribute__((noinline)) int mix(int value) { return leaf(value) ^ value; }

extern "C" __global__ void look_up(int* out) { out[THREAD] = table[out[THREAD]]; }
extern "C" __global__ void count(int* out) { out[THREAD] = counter++; }
extern "C" __global__ void call(int* out) { out[THREAD] = mix(out[THREAD]); }
extern "C" __global__ void scale(int* out) { out[THREAD] *= FACTOR; }

extern "C" __global__ void __launch_bounds__(256) staged(int* out) {
    __shared__ int tile[6000];
    tile[out[THREAD] & 4095] = THREAD;
    __syncthreads();
    out[THREAD] = tile[THREAD + 1];
}

// It keeps more values than a block of this size has registers for.
template <int THREADS>
__device__ __attribute__((always_inline)) inline void keep_many(volatile float* out) {
    float kept[150];
#pragma unroll
    for (int at = 0; at < 150; at++) kept[at] = out[THREAD + THREADS * at];
#pragma unroll
    for (int at = 0; at < 150; at++) out[THREAD + THREADS * at] = kept[149 - at];
}
extern "C" __global__ void __launch_bounds__(1024) spilling(float* out) { keep_many<1024>(out); }
extern "C" __global__ void __launch_bounds__(256) wide(float* out) { keep_many<256>(out); }

int main() {}
