// cub::DeviceReduce::ReduceByKey on the tuned types. Compiled once for each key type, with -DITEM.

#include <algorithm>
#include <cub/device/device_reduce.cuh>
#include <map>
#include <random>

#include "peer.cuh"

// The number of the run that each item is in, for run lengths uniform in 1..=longest. A shorter
// input is a prefix of a longer one, so one list, grown on demand, serves every pair of types.
inline const std::vector<unsigned>& run_numbers(size_t items, size_t longest, unsigned seed) {
  struct Drawn {
    std::minstd_rand engine;
    std::vector<unsigned> numbers;
  };
  static std::map<std::pair<size_t, unsigned>, Drawn> lists;
  Drawn& drawn = lists.try_emplace({longest, seed}, Drawn{std::minstd_rand(seed), {}}).first->second;
  std::vector<unsigned>& numbers = drawn.numbers;
  std::uniform_int_distribution<size_t> length(1, longest);
  while (numbers.size() < items) {
    unsigned run = numbers.empty() ? 0 : numbers.back() + 1;
    numbers.insert(numbers.end(), length(drawn.engine), run);
  }
  return numbers;
}

namespace {

using Key = ITEM;

template <class Value>
Samples reduce_by_key(Inputs inputs, size_t longest) {
  unsigned items = inputs.bytes / (sizeof(Key) + sizeof(Value));
  const std::vector<unsigned>& runs = run_numbers(items, longest, inputs.seed);
  Buffer<unsigned> device_runs(items), group_count(1);
  check(cudaMemcpy(device_runs.get(), runs.data(), items * sizeof(unsigned),
                   cudaMemcpyHostToDevice));
  Buffer<Key> keys(items), group_keys(items);
  Buffer<Value> values(items), sums(items);
  fill(keys, items, Repeated<unsigned>{device_runs.get(), items});
  fill(values, items, Iota{});

  size_t scratch_bytes = 0;
  auto launch = [&](void* scratch) {
    check(cub::DeviceReduce::ReduceByKey(scratch, scratch_bytes, keys.get(), group_keys.get(),
                                         values.get(), sums.get(), group_count.get(),
                                         cuda::std::plus<Value>{}, items));
  };
  launch(nullptr);
  Buffer<char> scratch(scratch_bytes);
  Samples samples = time_cold([&] { launch(scratch.get()); });
  if (group_count.read(0) != runs[items - 1] + 1) throw std::runtime_error("wrong group count");
  return samples;
}

template <class Value>
void add_value() {
  for (size_t longest : {10, 1000}) {
    add_case(std::string("device_reduce_by_key/key_type: ") + NAME<Key> + ", max_segment_length: " +
                 std::to_string(longest) + ", value_type: " + NAME<Value>,
             [=](Inputs inputs) { return reduce_by_key<Value>(inputs, longest); });
  }
}

template <class... Values>
bool add_values() {
  (add_value<Values>(), ...);
  return true;
}

const bool registered =
    add_values<__int128_t, int64_t, int32_t, int16_t, int8_t, double, float, __half>();

}  // namespace
