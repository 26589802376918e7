#include "formats/ggml_blocks.hpp"

#include <array>
#include <cmath>

#include "base/buffer.hpp"
#include "kernels/arithmetic.hpp"
#include "kernels/floats.hpp"
#include "tensor/batched_span.hpp"

namespace tf::ggml {

/// Where a block's parts go. Each value is scale * integer - minimum, and the minimums start as +0.
/// Scales are multiplied out before the integers are, as ggml does: that decides the sign of zeros.
struct Unpacked {
  std::int8_t* __restrict integers;
  float* __restrict scales;
  float* __restrict minimums;
};

namespace {

using Block = const std::uint8_t* __restrict;
using NibbleLevels = std::array<std::int8_t, 16>;

constexpr NibbleLevels kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};
constexpr NibbleLevels kDoubledE2M1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

float half_at(Block at) {
  const std::uint32_t half = load<std::uint16_t>(at);
  const std::uint32_t magnitude = Float16::magnitude(half);
  const bool is_normal = magnitude >= Float16::kUnit && magnitude < Float16::kInfinity;
  constexpr std::uint32_t kMoreBias = (Float32::kBias - Float16::kBias) * Float32::kUnit;
  return std::bit_cast<float>(is_normal ? (half & 0x8000U) << 16 | ((magnitude << 13) + kMoreBias)
                                        : convert<Float16, Float32>(half));
}

/// `Length` bytes hold several fields of `Bits` bits each: all the lowest fields come first, then the next.
/// Each is moved up by `Shift` and added to an integer; with `Shift` 0, `Offset` is added instead.
template <int Length, int Bits, int Shift = 0, int Offset = 0>
void add_fields(Block bytes, std::int8_t* __restrict integers) {
#pragma GCC unroll 8
  for (int field = 0; field < 8 / Bits; ++field, integers += Length) {
#pragma GCC unroll 1  // Left as a loop, it is vectorised.
    for (int i = 0; i < Length; ++i) {
      const int value = bytes[i] >> (field * Bits) & ((1 << Bits) - 1);
      integers[i] = static_cast<std::int8_t>((value << Shift) + (Shift == 0 ? Offset : integers[i]));
    }
  }
}

void add_fifth_bits(Block bytes, std::int8_t* __restrict integers) {
  for (std::ptrdiff_t i = 0; i < 4; ++i) {
    // Byte n of the product keeps bit n, and adding 0x7F carries any bit to the top of its byte.
    const std::uint64_t spread = bytes[i] * 0x0101010101010101U & 0x8040201008040201U;
    const std::uint64_t sixteens = (spread + 0x7F7F7F7F7F7F7F7FU) >> 3 & 0x1010101010101010U;
    store(integers + 8 * i, load<std::uint64_t>(integers + 8 * i) | sixteens);
  }
}

void look_up_nibbles(const NibbleLevels& levels, Block bytes, std::int8_t* __restrict integers) {
  for (int i = 0; i < 16; ++i) {
    integers[i] = levels[bytes[i] & 15];
    integers[i + 16] = levels[bytes[i] >> 4];
  }
}

void q4_0(Block block, Unpacked to) {
  to.scales[0] = half_at(block);
  add_fields<16, 4, 0, -8>(block + 2, to.integers);
}

void q4_1(Block block, Unpacked to) {
  to.scales[0] = half_at(block);
  to.minimums[0] = -half_at(block + 2);
  add_fields<16, 4>(block + 4, to.integers);
}

void q5_0(Block block, Unpacked to) {
  to.scales[0] = half_at(block);
  add_fields<16, 4>(block + 6, to.integers);
  add_fifth_bits(block + 2, to.integers);
  for (int i = 0; i < 32; ++i) to.integers[i] -= 16;
}

void q5_1(Block block, Unpacked to) {
  to.scales[0] = half_at(block);
  to.minimums[0] = -half_at(block + 2);
  add_fields<16, 4>(block + 8, to.integers);
  add_fifth_bits(block + 4, to.integers);
}

void q8_0(Block block, Unpacked to) {
  to.scales[0] = half_at(block);
  std::memcpy(to.integers, block + 2, 32);
}

void iq4_nl(Block block, Unpacked to) {
  to.scales[0] = half_at(block);
  look_up_nibbles(kNonLinear, block + 2, to.integers);
}

void mxfp4(Block block, Unpacked to) {
  const std::uint32_t exponent = block[0];  // The scale is 2^(exponent - 128); the two least are subnormal.
  to.scales[0] = std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23);
  look_up_nibbles(kDoubledE2M1, block + 1, to.integers);
}

void q2_k(Block block, Unpacked to) {
  const float scale = half_at(block + 80);
  const float minimum = half_at(block + 82);
  for (int group = 0; group < 16; ++group) {
    to.scales[group] = scale * static_cast<float>(block[group] & 15);
    to.minimums[group] = minimum * static_cast<float>(block[group] >> 4);
  }
  add_fields<32, 2>(block + 16, to.integers);
  add_fields<32, 2>(block + 48, to.integers + 128);
}

void q3_k(Block block, Unpacked to) {
  std::array<std::int8_t, 16> factors;
  add_fields<8, 4, 0, -32>(block + 96, factors.data());
  add_fields<4, 2, 4>(block + 104, factors.data());
  const float scale = half_at(block + 108);
  for (int group = 0; group < 16; ++group) to.scales[group] = scale * static_cast<float>(factors[group]);
  add_fields<32, 2, 0, -4>(block + 32, to.integers);
  add_fields<32, 2, 0, -4>(block + 64, to.integers + 128);
  add_fields<32, 1, 2>(block, to.integers);
}

/// What Q4_K and Q5_K share: eight scales and minimums of 6 bits, and the low nibbles.
void unpack_k_nibbles(Block block, Block nibbles, Unpacked to) {
  const float scale = half_at(block);
  const float minimum = half_at(block + 2);
  const Block six = block + 4;
  for (std::ptrdiff_t i = 0; i < 4; ++i) {
    to.scales[i] = scale * static_cast<float>(six[i] & 63);
    to.minimums[i] = minimum * static_cast<float>(six[i + 4] & 63);
    to.scales[i + 4] = scale * static_cast<float>((six[i + 8] & 15) | (six[i] >> 6) << 4);
    to.minimums[i + 4] = minimum * static_cast<float>(six[i + 8] >> 4 | (six[i + 4] >> 6) << 4);
    add_fields<32, 4>(nibbles + 32 * i, to.integers + 64 * i);
  }
}

void q4_k(Block block, Unpacked to) { unpack_k_nibbles(block, block + 16, to); }

void q5_k(Block block, Unpacked to) {
  unpack_k_nibbles(block, block + 48, to);
  add_fields<32, 1, 4>(block + 16, to.integers);
}

void q6_k(Block block, Unpacked to) {
  const float scale = half_at(block + 208);
  for (int group = 0; group < 16; ++group) {
    to.scales[group] = scale * static_cast<float>(static_cast<std::int8_t>(block[192 + group]));
  }
  for (std::ptrdiff_t half = 0; half < 2; ++half) {
    add_fields<64, 4, 0, -32>(block + 64 * half, to.integers + 128 * half);
    add_fields<32, 2, 4>(block + 128 + 32 * half, to.integers + 128 * half);
  }
}

void iq4_xs(Block block, Unpacked to) {
  const float scale = half_at(block);
  const int high_bits = load<std::uint16_t>(block + 2);
  for (std::ptrdiff_t group = 0; group < 8; ++group) {
    const int factor = (block[4 + group / 2] >> 4 * (group % 2) & 15) | (high_bits >> 2 * group & 3) << 4;
    to.scales[group] = scale * static_cast<float>(factor - 32);
    look_up_nibbles(kNonLinear, block + 8 + 16 * group, to.integers + 32 * group);
  }
}

constexpr auto kTypes = std::to_array<Type>({
    {0, "F32", 1, 4, "float32"},
    {1, "F16", 1, 2, "float16"},
    {30, "BF16", 1, 2, "bfloat16"},
    {28, "F64", 1, 8, "float64"},
    {24, "I8", 1, 1, "int8"},
    {25, "I16", 1, 2, "int16"},
    {26, "I32", 1, 4, "int32"},
    {27, "I64", 1, 8, "int64"},
    {2, "Q4_0", 32, 18, {}, 32, q4_0},
    {3, "Q4_1", 32, 20, {}, 32, q4_1},
    {6, "Q5_0", 32, 22, {}, 32, q5_0},
    {7, "Q5_1", 32, 24, {}, 32, q5_1},
    {8, "Q8_0", 32, 34, {}, 32, q8_0},
    {20, "IQ4_NL", 32, 18, {}, 32, iq4_nl},
    {39, "MXFP4", 32, 17, {}, 32, mxfp4},
    {10, "Q2_K", 256, 84, {}, 16, q2_k},
    {11, "Q3_K", 256, 110, {}, 16, q3_k},
    {12, "Q4_K", 256, 144, {}, 32, q4_k},
    {13, "Q5_K", 256, 176, {}, 32, q5_k},
    {14, "Q6_K", 256, 210, {}, 16, q6_k},
    {23, "IQ4_XS", 256, 136, {}, 32, iq4_xs},
    // These are only listed.
    {9, "Q8_1", 32, 36},
    {15, "Q8_K", 256, 292},
    {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98},
    {19, "IQ1_S", 256, 50},
    {21, "IQ3_S", 256, 110},
    {22, "IQ2_S", 256, 82},
    {29, "IQ1_M", 256, 56},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},
});

class BlockSpan final : public BatchedSpan {
 public:
  BlockSpan(const Type& type, const View& blocks, std::int64_t count)
      : BatchedSpan({blocks}, count, dtypes::float32), type_(type), bytes_(as_span(blocks)) {}

 private:
  void produce(std::int64_t first, std::int64_t count, const BatchSink& sink) const override {
    const std::int64_t length = type_.block_length;
    const std::int64_t skipped = first % length;
    const std::int64_t blocks = ceil_div(skipped + count, length);
    const Scratch batch(4 * kBatchLength);
    bytes_->visit(first / length * type_.block_size, blocks * type_.block_size, [&](Bytes bytes) {
      for (std::int64_t at = 0; at < skipped + count; at += kBatchLength) {
        const std::int64_t begin = std::max(at, skipped);
        const std::int64_t end = std::min(at + kBatchLength, skipped + count);
        decode_batch(reinterpret_cast<const std::uint8_t*>(&bytes[at / length * type_.block_size]),
                     ceil_div(end - at, length), batch.data());
        sink(begin - skipped, batch.data() + 4 * (begin - at), end - begin);
      }
    });
  }

  void decode_batch(const std::uint8_t* blocks, std::int64_t count, std::byte* to) const {
    alignas(64) std::array<std::int8_t, kBatchLength> integers;
    std::array<float, kBatchLength / 16> scales;
    std::array<float, kBatchLength / 16> minimums = {};
    const std::int64_t groups = type_.block_length / type_.group_size;
    for (std::int64_t i = 0; i < count; ++i, blocks += type_.block_size) {
      for (std::int64_t at = 0; at < type_.block_size; at += 64) __builtin_prefetch(blocks + 2048 + at);
      type_.unpack(blocks, {&integers[i * type_.block_length], &scales[i * groups], &minimums[i * groups]});
      // A block's own scale is a factor of each group's, so the first tells.
      if (!std::isfinite(scales[i * groups]) || !std::isfinite(minimums[i * groups])) {
        fail_input(label(), ": the scale of a ", type_.name, " block is not finite; the file is damaged");
      }
    }
    arithmetic_kernels().scale_integers(
        {integers.data(), scales.data(), minimums.data(), count * groups, type_.group_size}, to);
  }

  Type type_;
  SpanPtr bytes_;
};

}  // namespace

const Type* type_with_id(std::uint32_t id) {
  const auto* found = std::ranges::find(kTypes, id, &Type::id);
  return found != kTypes.end() ? found : nullptr;
}

View decode(std::string_view name, const View& blocks) {
  const auto* type = std::ranges::find(kTypes, name, &Type::name);
  if (type == kTypes.end() || type->unpack == nullptr) {
    fail_input(
        "its type is ", name,
        ", which tensorferry lists but cannot decode; use a file of another type, such as Q4_K_M or Q8_0");
  }
  require_dtype(blocks, dtypes::uint8, "blocks");
  Shape shape = blocks.shape();
  if (shape.empty() || shape.back() % type->block_size != 0) {
    fail_input("bytes of shape ", describe(shape), " are not rows of whole ", name, " blocks");
  }
  shape.back() = shape.back() / type->block_size * type->block_length;
  return {std::make_shared<BlockSpan>(*type, blocks, element_count(shape)), dtypes::float32, shape};
}

}  // namespace tf::ggml
