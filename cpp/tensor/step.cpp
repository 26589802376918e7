#include "tensor/step.hpp"

#include <algorithm>
#include <array>

#include "kernels/cast.hpp"
#include "kernels/strided_copy.hpp"

namespace tf {
namespace {

using Kind = DTypeInfo::Kind;

constexpr std::size_t kBatch = 1024;
using BatchBuffer = std::array<std::byte, 16 * kBatch>;

bool is_common_float(DType dtype) { return dtype->kind == Kind::floating && dtype->size > 1; }

CastLoss cast_from_float(DType target, const std::byte* from, std::byte* to, std::size_t count) {
  const Kernels& fast = kernels();
  if (target == dtypes::float64) return fast.float_to_double(from, to, count);
  return (target == dtypes::float16 ? fast.float_to_half : fast.float_to_bfloat)(from, to, count);
}

/// Going by way of float32 would round twice. So each value is first cut to 13 bits, which float32 holds
/// exactly, and the last of them is set if any that were cut off are: all that the one rounding needs to
/// know.
CastLoss cast_double_to_16_bits(DType target, const std::byte* from, std::byte* to, std::size_t count) {
  constexpr std::uint64_t kCutOff = (std::uint64_t{1} << 40) - 1;
  BatchBuffer cut, floats;
  for (std::size_t at = 0; at < 8 * count; at += 8) {
    const auto bits = load<std::uint64_t>(from + at);
    store(&cut[at], (bits | ((bits & kCutOff) + kCutOff)) & ~kCutOff);
  }
  CastLoss loss = kernels().double_to_float(cut.data(), floats.data(), count);
  return loss += cast_from_float(target, floats.data(), to, count);
}

CastLoss cast_from_double(DType target, const std::byte* from, std::byte* to, std::size_t count) {
  if (target == dtypes::float32) return kernels().double_to_float(from, to, count);
  if (target != dtypes::float64) return cast_double_to_16_bits(target, from, to, count);
  std::copy_n(from, 8 * count, to);
  return {};
}

CastLoss cast_to_floating(const Step& step, const std::byte* from, std::byte* to, std::size_t count) {
  if (step.from == dtypes::float32) return cast_from_float(step.to, from, to, count);
  if (step.from == dtypes::float64) return cast_from_double(step.to, from, to, count);
  BatchBuffer wide;
  if (is_common_float(step.from)) {
    const auto widen = step.from == dtypes::float16 ? kernels().half_to_float : kernels().bfloat_to_float;
    if (step.to == dtypes::float32) return widen(from, to, count);
    widen(from, wide.data(), count);
    return cast_from_float(step.to, wide.data(), to, count);
  }
  for (std::size_t i = 0; i < count; ++i)
    store(&wide[8 * i], step.from->to_double(from + i * step.from->size));
  return cast_from_double(step.to, wide.data(), to, count);
}

void cast_integers(const Step& step, const std::byte* from, std::byte* to, std::size_t count) {
  const std::int64_t value_bits = 8 * step.to->size - (step.to->kind == Kind::signed_integer ? 1 : 0);
  const std::uint64_t largest = step.to->kind == Kind::boolean ? 1 : ~std::uint64_t{0} >> (64 - value_bits);
  for (std::size_t i = 0; i < count; ++i, from += step.from->size, to += step.to->size) {
    const bool negative =
        step.from->kind == Kind::signed_integer && load<std::int8_t>(from + step.from->size - 1) < 0;
    std::uint64_t bits = negative ? ~std::uint64_t{0} : 0;
    std::memcpy(&bits, from, step.from->size);
    if (negative ? step.to->kind != Kind::signed_integer || ~bits > largest : bits > largest) {
      fail_input("the value ", step.from->to_double(from), " does not fit ", step.to->name);
    }
    std::memcpy(to, &bits, step.to->size);
  }
}

template <class T>
void arithmetic(const Step& step, const std::byte* from, std::byte* to, std::size_t count) {
  const auto operand = static_cast<T>(step.operand);
  const bool scale = step.kind == Step::Kind::scale;
  for (std::size_t i = 0; i < count; ++i) {
    const T value = load<T>(from + i * sizeof(T));
    store<T>(to + i * sizeof(T), scale ? value * operand : value + operand);
  }
}

void swap_bytes(const Step& step, const std::byte* from, std::byte* to, std::size_t count) {
  const std::size_t total = count * step.from->size;
  with_item_size(step.from->scalar_size(), [&](auto size) {
    for (std::size_t at = 0; at < total; at += size) std::reverse_copy(from + at, from + at + size, to + at);
  });
}

void flip_signs(const Step& step, const std::byte* from, std::byte* to, std::size_t count) {
  const std::size_t total = count * step.from->size;
  const std::size_t stride = step.kind == Step::Kind::negate ? step.from->scalar_size() : step.from->size;
  std::copy_n(from, total, to);
  for (std::size_t at = 0; at < total; at += stride) {
    if (!step.from->is_integer()) {
      to[at + stride - 1] ^= std::byte{0x80};
      continue;
    }
    std::uint64_t bits = 0;
    std::memcpy(&bits, from + at, stride);
    bits = 0 - bits;
    std::memcpy(to + at, &bits, stride);
  }
}

void apply(const Step& step, const std::byte* from, std::byte* to, std::size_t count) {
  switch (step.kind) {
    case Step::Kind::swap_bytes:
      return swap_bytes(step, from, to, count);
    case Step::Kind::reinterpret:
      std::copy_n(from, count * step.from->size, to);
      return;
    case Step::Kind::cast:
      if (step.to->is_integer()) return cast_integers(step, from, to, count);
      return step.account(cast_to_floating(step, from, to, count));
    case Step::Kind::scale:
    case Step::Kind::add:
      return (step.from == dtypes::float32 ? arithmetic<float> : arithmetic<double>)(step, from, to, count);
    case Step::Kind::negate:
    case Step::Kind::conjugate:
      return flip_signs(step, from, to, count);
  }
}

}  // namespace

void Step::validate() const {
  const bool real = from->is_integer() || from->kind == DTypeInfo::Kind::floating;
  if (kind == Kind::cast && !(real && is_common_float(to)) && !(from->is_integer() && to->is_integer())) {
    fail_input("cannot cast ", from->name, " to ", to->name,
               ": casts go to float64, float32, float16 or bfloat16, or between integer types");
  }
  if (kind == Kind::reinterpret && from->size != to->size) {
    fail_input("cannot view ", from->name, " as ", to->name, ": their sizes differ");
  }
  if ((kind == Kind::scale || kind == Kind::add) && from != dtypes::float32 && from != dtypes::float64) {
    fail_input("cannot do arithmetic on ", from->name, "; cast it to a floating-point type first");
  }
}

void Step::account(const CastLoss& loss) const {
  if (loss.overflowed != 0 && !(tally && tally->allow_overflow)) {
    fail_input("it has finite values that are too large for ", to->name,
               "; choose a wider dtype, or pass --allow-overflow to make them infinite");
  }
  if (!tally) return;
  if (loss.overflowed != 0) tally->overflowed += loss.overflowed;
  if (loss.zeroed != 0) tally->zeroed += loss.zeroed;
}

void apply_steps(std::span<const Step> steps, const std::byte* from, std::byte* to, std::size_t count) {
  std::array<BatchBuffer, 2> between;
  for (std::size_t done = 0; done < count; done += kBatch) {
    const std::byte* input = from + done * steps.front().from->size;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      std::byte* output = i + 1 == steps.size() ? to + done * steps.back().to->size : between[i % 2].data();
      apply(steps[i], input, output, std::min(kBatch, count - done));
      input = output;
    }
  }
}

}  // namespace tf
