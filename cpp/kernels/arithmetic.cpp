#include "kernels/arithmetic.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/floats.hpp"
#include "kernels/kernels.hpp"

namespace tf {
namespace portable {
namespace {

void scale_integers(const IntegerGroups& groups, std::byte* to) {
  for (std::int64_t group = 0; group < groups.count; ++group) {
    const float scale = groups.scales[group];
    const float minimum = groups.minimums[group];
    const std::int8_t* integers = groups.integers + group * groups.group_size;
    for (const std::int8_t integer : std::span(integers, groups.group_size)) {
      store(to, scale * static_cast<float>(integer) - minimum);
      to += 4;
    }
  }
}

}  // namespace

void scale_codes(const CodeRun& run, std::byte* to) {
  const auto decode = [&run, to](std::int64_t i, std::int64_t group) {
    store(to + 4 * i,
          (run.levels->values[load<std::uint8_t>(run.codes + i)] - run.zeros[group]) * run.scales[group]);
  };
  if (run.groups != nullptr) {
    for (std::int64_t i = 0; i < run.count; ++i) decode(i, run.groups[i]);
    return;
  }
  for (std::int64_t i = 0, group = 0; i < run.count; ++group) {
    const std::int64_t end = std::min(run.count, (group + 1) * run.group_size - run.skipped);
    for (; i < end; ++i) decode(i, group);
  }
}

void multiply(const ProductBox& box) {
  const std::int64_t row_size = 4 * box.columns;
  for (std::int64_t row = 0; row < box.rows; ++row) {
    std::byte* sums = box.to + 4 * row * box.to_stride;
    std::fill_n(sums, row_size, std::byte{0});
    for (std::int64_t k = 0; k < box.depth; ++k) {
      const auto left = load<float>(box.left + 4 * (row * box.depth + k));
      const std::byte* right = box.right + 4 * k * box.right_stride;
      for (std::int64_t at = 0; at < row_size; at += 4) {
        store(sums + at, std::fma(left, load<float>(right + at), load<float>(sums + at)));
      }
    }
  }
}

}  // namespace portable

Levels::Levels(std::span<const float> given) {
  for (std::size_t code = 0; code < values.size(); ++code) values[code] = given[code % given.size()];
  const auto follows = [this](auto level_of) {
    for (int code = 0; code < 256; ++code) {
      if (std::bit_cast<std::uint32_t>(values[code]) != std::bit_cast<std::uint32_t>(level_of(code)))
        return false;
    }
    return true;
  };
  const auto e4m3 = [this](int code) {
    // Moved into a float16, its bits are 1/256 of its value.
    const auto half = static_cast<std::uint16_t>((code & 0x80) << 8 | (code & 0x7F) << 7);
    return (code & 0x7F) == 0x7F ? values[code] : 256 * std::bit_cast<float>(convert<Float16, Float32>(half));
  };
  if (follows([this](int code) { return values[code % 16]; })) {
    form = Form::sixteen;
  } else if (follows([this](int code) { return static_cast<float>(code) + values[0]; })) {
    form = Form::consecutive;
  } else if (follows([](int code) { return static_cast<float>(static_cast<std::int8_t>(code)); })) {
    form = Form::int8;
  } else if (follows(e4m3)) {
    form = Form::e4m3;
  }
}

const Arithmetic& portable_arithmetic() {
  static constexpr Arithmetic kPortable = {
      .scale_codes = portable::scale_codes,
      .try_scale_to_bfloat = [](const CodeRun& /*run*/, std::byte* /*to*/) { return false; },
      .scale_integers = portable::scale_integers,
      .multiply = portable::multiply,
      .add_weighted = portable::add_weighted<float>,
      .add_weighted_doubles = portable::add_weighted<double>,
  };
  return kPortable;
}

const Arithmetic& arithmetic_kernels() {
  static const Arithmetic& chosen = &kernels() != &portable_kernels() && avx2_arithmetic() != nullptr
                                        ? *avx2_arithmetic()
                                        : portable_arithmetic();
  return chosen;
}

}  // namespace tf
