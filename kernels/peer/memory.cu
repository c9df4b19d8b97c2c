// The two yardsticks of memory-bound work: a copy of the input, and one read of it.

#include <cub/device/device_reduce.cuh>

#include "peer.cuh"

namespace {

Samples copy(Inputs inputs) {
  unsigned items = inputs.bytes / sizeof(int32_t);
  Buffer<int32_t> input(items), output(items);
  fill(input, items, Iota{});
  return time_cold([&] {
    check(cudaMemcpyAsync(output.get(), input.get(), items * sizeof(int32_t),
                          cudaMemcpyDeviceToDevice));
  });
}

Samples read_once(Inputs inputs) {
  unsigned items = inputs.bytes / sizeof(int32_t);
  Buffer<int32_t> input(items), sum(1);
  fill(input, items, Constant{1});
  size_t scratch_bytes = 0;
  auto launch = [&](void* scratch) {
    check(cub::DeviceReduce::Sum(scratch, scratch_bytes, input.get(), sum.get(), items));
  };
  launch(nullptr);
  Buffer<char> scratch(scratch_bytes);
  Samples samples = time_cold([&] { launch(scratch.get()); });
  if (unsigned(sum.read(0)) != items) throw std::runtime_error("the read missed items");
  return samples;
}

const bool registered = (add_case("copy", copy), add_case("read", read_once), true);

}  // namespace
