// Runs the CUDA pipeline and the kernel's tile code without a GPU, and compares with the CPU engine.
// The stand-in stream defers its work until it is waited for, so a missing wait shows as wrong bytes.

#include <algorithm>
#include <array>
#include <iostream>
#include <numeric>
#include <random>

#include "base/buffer.hpp"
#include "cuda/device.hpp"
#include "cuda/runtime.hpp"
#include "engine/engine.hpp"

namespace tf::cuda {
namespace {

constexpr int kTestedDevice = 1;
using Queue = std::vector<std::function<void()>>;

template <class Operation>
void run_kernel(const Permutation& job, const void* from, void* to, Loss& loss) {
  const auto each_thread = [](const auto& body) {
    for (int thread = 0; thread < kTile * kBlockRows; ++thread) body(thread % kTile, thread / kTile);
  };
  for (std::int64_t index = 0; index < job.tile_count(); ++index) {
    SharedTile<Operation> shared = {};
    const Tile tile = locate_tile(job, index);
    each_thread([&](int x, int y) {
      load_tile<Operation>(job, tile, x, y, static_cast<const typename Operation::In*>(from), shared, loss);
    });
    each_thread([&](int x, int y) {
      store_tile<Operation>(job, tile, x, y, shared, static_cast<typename Operation::Out*>(to));
    });
  }
}

void check_device(int device) {
  if (device != kTestedDevice) fail_usage("GPU ", device, " was touched, although it was not asked for");
}

}  // namespace

Devices devices() { return {.count = kTestedDevice + 1, .problem = ""}; }

std::shared_ptr<void> allocate_pinned(std::size_t size, int device) {
  check_device(device);
  return {std::malloc(size), std::free};
}
std::shared_ptr<void> allocate_on_device(std::size_t size, int device) {
  return allocate_pinned(size, device);
}

Stream::Stream(int device) : device_(device), handle_(std::make_shared<Queue>()) {}

void Stream::copy(void* to, const void* from, std::size_t size) const {
  static_cast<Queue*>(handle_.get())->emplace_back([=] { std::memcpy(to, from, size); });
}

void Stream::permute(const Permutation& job, const ElementOperation& operation, const void* from, void* to,
                     Loss* loss) const {
  static_cast<Queue*>(handle_.get())->emplace_back([=] {
    with_operation(operation, [&](auto chosen) { run_kernel<decltype(chosen)>(job, from, to, *loss); });
  });
}

void Stream::wait() const {
  check_device(device_);
  for (const auto& work : std::exchange(*static_cast<Queue*>(handle_.get()), {})) work();
}

}  // namespace tf::cuda

namespace {

using namespace tf;

View random_tensor(std::mt19937_64& random, DType dtype, const Shape& shape) {
  std::vector<std::uint64_t> bits(element_count(shape) * dtype->size / 8 + 1);
  std::ranges::generate(bits, std::ref(random));
  return {copy_memory(std::as_bytes(std::span(bits))), dtype, shape};
}

View random_view(std::mt19937_64& random, DType dtype) {
  Shape shape(1 + random() % 4), axes(shape.size());
  for (std::int64_t& size : shape)
    size = 1 + static_cast<std::int64_t>(random() % (shape.size() < 3 ? 130 : 14));
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::shuffle(axes, random);
  const View permuted = random_tensor(random, dtype, shape).permute(axes);
  const std::int64_t size = permuted.shape()[0];
  return random() % 4 == 0 ? permuted.slice(0, size - 1, (size + 1) / 2, -2) : permuted;
}

bool matches_cpu(const View& view, DType target) {
  std::array<std::shared_ptr<CastTally>, 3> tallies;
  const auto cast = [&](std::size_t i) {
    tallies.at(i) = std::make_shared<CastTally>();
    tallies.at(i)->allow_overflow = true;
    return target == view.dtype() ? view
                                  : view.then({Step::Kind::cast, view.dtype(), target, 0, tallies.at(i)});
  };
  const Buffer expected(view.count() * target->size);
  materialize(cast(0), expected.data());
  const Buffer uploaded(expected.size());
  cuda::upload(cast(1), cuda::kTestedDevice, uploaded.data());
  bool same = std::memcmp(uploaded.data(), expected.data(), expected.size()) == 0;
  cuda::visit_values(cast(2), cuda::kTestedDevice, [&](Bytes bytes) {
    same = same && as_text(bytes) == as_text({expected.data(), expected.size()});
  });
  for (const auto& tally : tallies)
    same = same && tally->overflowed == tallies[0]->overflowed && tally->zeroed == tallies[0]->zeroed;
  if (!same)
    std::cerr << "mismatch: " << view.dtype()->name << describe(view.shape()) << " to " << target->name
              << '\n';
  return same;
}

}  // namespace

int main() try {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the test must be repeatable
  const std::array floats = {dtypes::float16, dtypes::bfloat16, dtypes::float32, dtypes::float64};
  std::vector<bool> results;
  for (int round = 0; round < 12; ++round) {
    for (const DType from : floats) {
      for (const DType to : floats) results.push_back(matches_cpu(random_view(random, from), to));
    }
    for (const DType other : {dtypes::uint8, dtype_named("complex128")})
      results.push_back(matches_cpu(random_view(random, other), other));
    results.push_back(matches_cpu(random_view(random, dtypes::uint8), dtypes::float32));
  }
  // Large enough for several pieces in flight: in bands, in scattered tiles, and as one run.
  for (const Shape& shape : {Shape{700, 5000}, Shape{5003, 1100}}) {
    results.push_back(
        matches_cpu(random_tensor(random, dtypes::float32, shape).permute({1, 0}), dtypes::bfloat16));
  }
  results.push_back(matches_cpu(random_tensor(random, dtypes::float32, {5'500'003}), dtypes::float16));
  const auto failures = std::ranges::count(results, false);
  std::cout << results.size() << " cases, " << failures << " mismatches\n";
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
