// Prints and parses every float32 bit pattern, with each set of SIMD kernels and with the reference, and
// casts it. An argument n takes only every n-th block of patterns.

#include <algorithm>
#include <atomic>
#include <iostream>
#include <numeric>
#include <string>

#include "base/buffer.hpp"
#include "base/parallel.hpp"
#include "kernels/kernels.hpp"

namespace {

using namespace tf;

constexpr std::size_t kBlock = 1 << 14;

bool same_cast(Kernels::Cast fast, Kernels::Cast reference, const std::byte* values, std::size_t item_size) {
  const Scratch ours(kBlock * item_size), expected(kBlock * item_size);
  const CastLoss loss = fast(values, ours.data(), kBlock);
  const CastLoss expected_loss = reference(values, expected.data(), kBlock);
  return as_text(ours.bytes()) == as_text(expected.bytes()) && loss.overflowed == expected_loss.overflowed &&
         loss.zeroed == expected_loss.zeroed;
}

bool check_block(const Kernels& fast, std::uint32_t first) {
  const Kernels& reference = portable_kernels();
  std::vector<std::uint32_t> patterns(kBlock), parsed(kBlock);
  std::iota(patterns.begin(), patterns.end(), first);
  const auto* values = reinterpret_cast<const std::byte*>(patterns.data());

  const Scratch ours(kBlock * (kPrintedFloat + 1) + kPrintSlack), expected(ours.bytes().size());
  const std::string_view text(ours.chars(), fast.print(values, kBlock, ours.chars()));
  if (text != std::string_view(expected.chars(), reference.print(values, kBlock, expected.chars())))
    return false;
  if (fast.parse(text, reinterpret_cast<std::byte*>(parsed.data()), kBlock).count != kBlock) return false;
  for (std::size_t i = 0; i < kBlock; ++i) {
    const bool is_nan =
        (patterns[i] & 0x7FFFFFFF) > 0x7F800000;  // Text keeps a NaN's sign but not its payload.
    if (parsed[i] != (is_nan ? (patterns[i] & 0x80000000) | 0x7FC00000 : patterns[i])) return false;
  }
  return same_cast(fast.float_to_half, reference.float_to_half, values, 2) &&
         same_cast(fast.float_to_bfloat, reference.float_to_bfloat, values, 2) &&
         same_cast(fast.float_to_double, reference.float_to_double, values, 8);
}

bool check_all(const Kernels& fast, std::size_t step) {
  const std::size_t blocks = (std::size_t{1} << 32) / kBlock / step;
  std::atomic<int> failures = 0;
  parallel_for(blocks, [&](std::size_t block) {
    const auto first = static_cast<std::uint32_t>(block * step * kBlock);
    if (!check_block(fast, first) && failures++ < 20)
      std::cerr << join("mismatch in the block at 0x", std::hex, first, '\n');
  });
  std::cout << blocks * kBlock << " patterns with the " << fast.name << " kernels, " << failures
            << " bad blocks\n";
  return failures == 0;
}

}  // namespace

int main(int count, char** arguments) try {
  const std::size_t step = count > 1 ? std::stoul(arguments[1]) : 1;
  std::vector<const Kernels*> sets = supported_kernels();
  if (sets.size() > 1) sets.pop_back();  // The reference runs beside each of the others.
  return std::ranges::all_of(sets, [&](const Kernels* fast) { return check_all(*fast, step); }) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
