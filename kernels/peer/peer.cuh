// What the parts of the CUB peer share: the case registry, device buffers, timing and item types.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

struct Inputs {
  size_t bytes;
  unsigned seed;
};

using Samples = std::vector<double>;
using Case = std::function<Samples(Inputs)>;

// `id` is the id of the `kernels` case that does the same work.
void add_case(const std::string& id, Case run);

// Nanoseconds that `launch` takes on the device with a cold cache, after a warm-up.
Samples time_cold(const std::function<void()>& launch);

// How many times a warp or block kernel repeats its primitive. As in our kernels it is a run-time
// argument, and the compiler may unroll the loop.
constexpr unsigned TRIALS = 100;

template <class T>
class Buffer {
 public:
  explicit Buffer(size_t items) { check(cudaMalloc(&data_, items * sizeof(T))); }
  Buffer(const Buffer&) = delete;
  ~Buffer() { cudaFree(data_); }
  T* get() const { return data_; }

  void write(const std::vector<T>& items) {
    check(cudaMemcpy(data_, items.data(), items.size() * sizeof(T), cudaMemcpyHostToDevice));
  }

  T read(size_t index) const {
    T item;
    check(cudaMemcpy(&item, data_ + index, sizeof(T), cudaMemcpyDeviceToHost));
    return item;
  }

 private:
  T* data_ = nullptr;
};

// rocPRIM's two-field benchmark type.
template <class A, class B>
struct Custom {
  A a;
  B b;
  Custom() = default;
  __host__ __device__ Custom(A a, B b) : a(a), b(b) {}
  __host__ __device__ explicit Custom(unsigned both) : a(both), b(both) {}
  __host__ __device__ Custom operator+(Custom other) const { return {a + other.a, b + other.b}; }
};

template <class T>
constexpr const char* NAME = nullptr;
template <> inline constexpr const char* NAME<int8_t> = "i8";
template <> inline constexpr const char* NAME<uint8_t> = "u8";
template <> inline constexpr const char* NAME<int16_t> = "i16";
template <> inline constexpr const char* NAME<int32_t> = "i32";
template <> inline constexpr const char* NAME<int64_t> = "i64";
template <> inline constexpr const char* NAME<__int128_t> = "i128";
template <> inline constexpr const char* NAME<__uint128_t> = "u128";
template <> inline constexpr const char* NAME<__half> = "half";
template <> inline constexpr const char* NAME<float> = "f32";
template <> inline constexpr const char* NAME<double> = "f64";
template <> inline constexpr const char* NAME<Custom<double, double>> = "custom<f64,f64>";
template <> inline constexpr const char* NAME<Custom<int32_t, double>> = "custom<i32,f64>";

template <class T, class Source>
__global__ void fill_kernel(T* items, size_t count, Source source) {
  size_t index = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (index < count) items[index] = T(source(index));
}

// Sets item i to `source(i)`, converted to T.
template <class T, class Source>
void fill(Buffer<T>& buffer, size_t count, Source source) {
  fill_kernel<<<(count + 255) / 256, 256>>>(buffer.get(), count, source);
  check(cudaGetLastError());
}

struct Constant {
  unsigned value;
  __device__ unsigned operator()(size_t) const { return value; }
};

struct Iota {
  __device__ unsigned operator()(size_t index) const { return index; }
};

template <class T>
struct Repeated {
  const T* values;
  size_t period;
  __device__ T operator()(size_t index) const { return values[index % period]; }
};
