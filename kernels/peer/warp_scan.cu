// cub::WarpScan in rocPRIM's benchmark kernel. CUB has the shapes whose logical warps tile a
// hardware warp: (256, 32) and (256, 16).

#include <cub/warp/warp_scan.cuh>

#include "peer.cuh"

namespace {

constexpr unsigned BLOCK = 256;

enum class Subalgo { inclusive_scan, exclusive_scan, broadcast };

template <class T, unsigned WIDTH, Subalgo SUBALGO>
__global__ __launch_bounds__(BLOCK) void trials_kernel(const T* input, T* output, unsigned trials) {
  using Scan = cub::WarpScan<T, WIDTH>;
  __shared__ typename Scan::TempStorage storage[BLOCK / WIDTH];
  Scan scan(storage[threadIdx.x / WIDTH]);
  unsigned index = blockIdx.x * BLOCK + threadIdx.x;
  T item = input[index];
  for (unsigned trial = 0; trial < trials; ++trial) {
    if constexpr (SUBALGO == Subalgo::inclusive_scan) {
      scan.InclusiveSum(item, item);
    } else if constexpr (SUBALGO == Subalgo::exclusive_scan) {
      scan.ExclusiveScan(item, item, T(1u), cuda::std::plus<>{});
    } else {
      item = scan.Broadcast(item, index / WIDTH % WIDTH);
    }
  }
  output[index] = item;
}

template <class T, unsigned WIDTH, Subalgo SUBALGO>
void add_subalgo(const char* subalgo) {
  add_case(std::string("warp_scan/cfg: { bs: 256 }, key_type: ") + NAME<T> + ", subalgo: " +
               subalgo + ", ws: " + std::to_string(WIDTH),
           [](Inputs inputs) {
             size_t blocks = (inputs.bytes / sizeof(T) + BLOCK - 1) / BLOCK;
             Buffer<T> input(blocks * BLOCK), output(blocks * BLOCK);
             fill(input, blocks * BLOCK, Constant{1});
             return time_cold([&] {
               trials_kernel<T, WIDTH, SUBALGO><<<blocks, BLOCK>>>(input.get(), output.get(), TRIALS);
             });
           });
}

template <class T, unsigned WIDTH>
void add_shape() {
  add_subalgo<T, WIDTH, Subalgo::inclusive_scan>("inclusive_scan");
  add_subalgo<T, WIDTH, Subalgo::exclusive_scan>("exclusive_scan");
  add_subalgo<T, WIDTH, Subalgo::broadcast>("broadcast");
}

template <class... Ts>
bool add_types() {
  ((add_shape<Ts, 32>(), add_shape<Ts, 16>()), ...);
  return true;
}

const bool registered =
    add_types<int32_t, float, double, int8_t, uint8_t, __half, Custom<double, double>,
              Custom<int32_t, double>, __int128_t, __uint128_t>();

}  // namespace
