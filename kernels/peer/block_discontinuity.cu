// cub::BlockDiscontinuity in rocPRIM's benchmark kernel. CUB has one method, through shared memory,
// so its ids name none and it is the peer of both of ours.

#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_store.cuh>
#include <random>

#include "peer.cuh"

namespace {

constexpr unsigned BLOCK = 256;
// rocPRIM draws this many random values and repeats them.
constexpr size_t PERIOD = 1 << 20;

enum class Subalgo { heads, tails, heads_and_tails };

template <class T, int IPT, Subalgo SUBALGO, bool WITH_TILE>
__global__ __launch_bounds__(BLOCK) void trials_kernel(const T* input, T* output, unsigned trials) {
  using Flagger = cub::BlockDiscontinuity<T, BLOCK>;
  __shared__ typename Flagger::TempStorage storage;
  size_t tile = size_t{blockIdx.x} * BLOCK * IPT;
  T items[IPT];
  cub::LoadDirectStriped<BLOCK>(threadIdx.x, input + tile, items);
  cuda::std::equal_to<T> equal;
  for (unsigned trial = 0; trial < trials; ++trial) {
    Flagger flagger(storage);
    bool heads[IPT], tails[IPT];
    if constexpr (SUBALGO == Subalgo::heads) {
      if constexpr (WITH_TILE) flagger.FlagHeads(heads, items, equal, T(123));
      else flagger.FlagHeads(heads, items, equal);
    } else if constexpr (SUBALGO == Subalgo::tails) {
      if constexpr (WITH_TILE) flagger.FlagTails(tails, items, equal, T(123));
      else flagger.FlagTails(tails, items, equal);
    } else {
      if constexpr (WITH_TILE) flagger.FlagHeadsAndTails(heads, T(123), tails, T(234), items, equal);
      else flagger.FlagHeadsAndTails(heads, tails, items, equal);
    }
    // A select, because converting a bool to half takes a slow instruction.
#pragma unroll
    for (int i = 0; i < IPT; ++i) {
      if constexpr (SUBALGO != Subalgo::tails) items[i] += heads[i] ? T(1.f) : T(0.f);
      if constexpr (SUBALGO != Subalgo::heads) items[i] += tails[i] ? T(1.f) : T(0.f);
    }
    // CUB's storage may be reused only after a barrier.
    __syncthreads();
  }
  cub::StoreDirectStriped<BLOCK>(threadIdx.x, output + tile, items);
}

template <class T>
Samples time_trials(Inputs inputs, size_t tile, void (*kernel)(const T*, T*, unsigned)) {
  std::minstd_rand engine(inputs.seed);
  std::vector<T> drawn(PERIOD);
  for (T& item : drawn) {
    if constexpr (std::is_same_v<T, __half>) item = std::uniform_real_distribution<float>(0, 10)(engine);
    else item = std::uniform_int_distribution<int>(0, 10)(engine);
  }
  size_t blocks = (inputs.bytes / sizeof(T) + tile - 1) / tile;
  Buffer<T> period(PERIOD), input(blocks * tile), output(blocks * tile);
  period.write(drawn);
  fill(input, blocks * tile, Repeated<T>{period.get(), PERIOD});
  return time_cold([&] { kernel<<<blocks, BLOCK>>>(input.get(), output.get(), TRIALS); });
}

template <class T, int IPT, Subalgo SUBALGO, bool WITH_TILE>
void add_subalgo(const char* subalgo) {
  add_case("block_discontinuity/cfg: { bs: 256, ipt: " + std::to_string(IPT) +
               ", with_tile: " + (WITH_TILE ? "true" : "false") + " }, key_type: " + NAME<T> +
               ", subalgo: " + subalgo,
           [](Inputs inputs) {
             return time_trials<T>(inputs, BLOCK * IPT, trials_kernel<T, IPT, SUBALGO, WITH_TILE>);
           });
}

template <class T, int IPT, bool WITH_TILE>
void add_shape() {
  add_subalgo<T, IPT, Subalgo::heads, WITH_TILE>("flag_heads");
  add_subalgo<T, IPT, Subalgo::tails, WITH_TILE>("flag_tails");
  add_subalgo<T, IPT, Subalgo::heads_and_tails, WITH_TILE>("flag_heads_and_tails");
}

template <class T, int... IPTS>
void add_type() {
  ((add_shape<T, IPTS, false>(), add_shape<T, IPTS, true>()), ...);
}

template <class... Ts>
bool add_types() {
  (add_type<Ts, 1, 2, 3, 4, 8>(), ...);
  return true;
}

const bool registered =
    add_types<int32_t, int8_t, uint8_t, __half, int64_t, __int128_t, __uint128_t>();

}  // namespace
