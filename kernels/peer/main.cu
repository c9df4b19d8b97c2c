// Times CUB on the work of `kernels` cases. `compare.py` builds and drives it.
//
//   peer list                   prints the ids of the cases that CUB has the shape for
//   peer run BYTES SEED < IDS   prints one JSON object a case

#include <cub/version.cuh>
#include <iostream>
#include <map>

#include "peer.cuh"

namespace {

constexpr int WARM_UPS = 2;
constexpr int SAMPLES = 11;
// Long enough for the host to queue a whole sample behind it.
constexpr long long HOLD_CYCLES = 200'000;

std::map<std::string, Case>& cases() {
  static std::map<std::string, Case> all;
  return all;
}

__global__ void hold_kernel() {
  for (long long start = clock64(); clock64() - start < HOLD_CYCLES;) {
  }
}

__global__ void evict_kernel(uint4* lines, size_t count) {
  size_t index = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (index < count) lines[index] = uint4{};
}

void clear_cache() {
  static const size_t count = [] {
    int cache_bytes;
    check(cudaDeviceGetAttribute(&cache_bytes, cudaDevAttrL2CacheSize, 0));
    return 2 * size_t(cache_bytes) / sizeof(uint4);
  }();
  static Buffer<uint4> lines(count);
  evict_kernel<<<(count + 255) / 256, 256>>>(lines.get(), count);
}

void run(Inputs inputs) {
  cudaDeviceProp device;
  check(cudaGetDeviceProperties(&device, 0));
  for (std::string id; std::getline(std::cin, id);) {
    auto found = cases().find(id);
    if (found == cases().end()) throw std::runtime_error("no such case: " + id);
    Samples samples = found->second(inputs);
    std::cout << R"({"case":")" << id << R"(","device":")" << device.name << R"(","cub":")"
              << CUB_MAJOR_VERSION << '.' << CUB_MINOR_VERSION << R"(","samples_ns":[)";
    for (size_t i = 0; i < samples.size(); ++i) std::cout << (i ? "," : "") << samples[i];
    std::cout << "]}" << std::endl;
  }
}

}  // namespace

void add_case(const std::string& id, Case run) { cases().emplace(id, std::move(run)); }

Samples time_cold(const std::function<void()>& launch) {
  cudaEvent_t start, stop;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  for (int i = 0; i < WARM_UPS; ++i) launch();
  Samples samples;
  for (int i = 0; i < SAMPLES; ++i) {
    hold_kernel<<<1, 1>>>();
    clear_cache();
    check(cudaEventRecord(start));
    launch();
    check(cudaEventRecord(stop));
    check(cudaGetLastError());
    check(cudaEventSynchronize(stop));
    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, start, stop));
    samples.push_back(milliseconds * 1e6);
  }
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  return samples;
}

int main(int argc, char** argv) try {
  std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 1 && args[0] == "list") {
    for (const auto& entry : cases()) std::cout << entry.first << '\n';
  } else if (args.size() == 3 && args[0] == "run") {
    run({std::stoull(args[1]), unsigned(std::stoul(args[2]))});
  } else {
    throw std::runtime_error("usage: peer list | peer run BYTES SEED < IDS");
  }
} catch (const std::exception& error) {
  std::cerr << "peer: " << error.what() << '\n';
  return 2;
}
