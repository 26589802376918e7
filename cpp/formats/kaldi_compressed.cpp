// Each product below is rounded where Kaldi rounds it. That makes the values bit-exact, provided that the
// compiler does not fuse a multiply with an add, which the build forbids.

#include <limits>

#include "base/buffer.hpp"
#include "formats/kaldi.hpp"
#include "tensor/element_span.hpp"

namespace tf {
namespace {

struct Header {
  float min;
  float range;
  std::int32_t rows;
  std::int32_t columns;
};

/// CM2 and CM3: row-major codes on one linear scale.
template <class Code>
class LinearCodes final : public ElementSpan {
 public:
  LinearCodes(const Header& header, std::int64_t count, SpanPtr codes)
      : ElementSpan(codes->label(), count, 4),
        min_(header.min),
        step_(static_cast<float>(header.range * (1.0 / std::numeric_limits<Code>::max()))),
        codes_(std::move(codes)) {}

 private:
  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    codes_->visit(first * sizeof(Code), count * sizeof(Code), [&](Bytes codes) {
      for (std::int64_t i = 0; i < count; ++i) {
        store(to + 4 * i, min_ + static_cast<float>(load<Code>(&codes[i * sizeof(Code)])) * step_);
      }
    });
  }

  float min_;
  float step_;
  SpanPtr codes_;
};

/// CM: column-major bytes, on three linear pieces between each column's own quartiles.
class QuartileCodes final : public ElementSpan {
 public:
  QuartileCodes(const Header& header, std::int64_t count, SpanPtr quartiles, SpanPtr codes)
      : ElementSpan(codes->label(), count, 4),
        header_(header),
        quartiles_(std::move(quartiles)),
        codes_(std::move(codes)) {}

 private:
  using Quartiles = std::array<float, 4>;

  Quartiles quartiles_at(const std::byte* stored) const {
    Quartiles quartiles;
    for (std::size_t i = 0; i < quartiles.size(); ++i) {
      quartiles[i] = header_.min +
                     header_.range * (1.0F / 65535) * static_cast<float>(load<std::uint16_t>(stored + 2 * i));
    }
    return quartiles;
  }

  static float decode(const Quartiles& quartiles, int code) {
    static constexpr std::array<int, 3> kFirstCodes = {0, 64, 192};
    static constexpr std::array<double, 3> kSteps = {1.0 / 64, 1.0 / 128, 1.0 / 63};
    const int piece = static_cast<int>(code > 64) + static_cast<int>(code > 192);
    const float rise =
        (quartiles[piece + 1] - quartiles[piece]) * static_cast<float>(code - kFirstCodes[piece]);
    return static_cast<float>(quartiles[piece] + rise * kSteps[piece]);
  }

  static void decode_column(const Quartiles& quartiles, Bytes codes, std::byte* to) {
    std::array<float, 256> table;
    if (codes.size() < table.size()) {
      for (std::size_t i = 0; i < codes.size(); ++i)
        store(to + 4 * i, decode(quartiles, static_cast<int>(codes[i])));
      return;
    }
    for (int code = 0; code < std::ssize(table); ++code) table[code] = decode(quartiles, code);
    for (std::size_t i = 0; i < codes.size(); ++i)
      store(to + 4 * i, table[static_cast<std::size_t>(codes[i])]);
  }

  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    const std::int64_t rows = header_.rows;
    const Scratch stored(8 * ((first + count - 1) / rows - first / rows + 1));
    quartiles_->read(8 * (first / rows), stored.bytes());
    codes_->visit(first, count, [&](Bytes codes) {
      for (std::int64_t i = 0, column = 0; i < count; ++column) {
        const std::int64_t length = std::min(count - i, rows - (first + i) % rows);
        decode_column(quartiles_at(stored.data() + 8 * column), codes.subspan(i, length), to + 4 * i);
        i += length;
      }
    });
  }

  Header header_;
  SpanPtr quartiles_;
  SpanPtr codes_;
};

}  // namespace

View read_compressed_matrix(Cursor& cursor, std::string_view token) {
  using namespace std::string_view_literals;
  const auto header = cursor.read<Header>();
  const Shape shape = {header.rows, header.columns};
  if (header.rows < 0 || header.columns < 0)
    cursor.fail("the shape ", describe(shape), " has a negative size");
  const std::int64_t count = shape[0] * shape[1];
  if (token == "CM2") {
    return {
        std::make_shared<LinearCodes<std::uint16_t>>(header, count, cursor.span(cursor.require(count, 2))),
        dtypes::float32, shape};
  }
  if (token == "CM3") {
    return {std::make_shared<LinearCodes<std::uint8_t>>(header, count, cursor.span(cursor.require(count, 1))),
            dtypes::float32, shape};
  }
  // Kaldi writes four bytes more than it reads for an empty matrix.
  if (header.rows == 0 && header.columns == 0) cursor.accept("\0\0\0\0"sv);
  const SpanPtr quartiles = cursor.span(cursor.require(header.columns, 8));
  const SpanPtr codes = cursor.span(cursor.require(count, 1));
  const View by_column(std::make_shared<QuartileCodes>(header, count, quartiles, codes), dtypes::float32,
                       {shape[1], shape[0]});
  return by_column.permute({1, 0});
}

}  // namespace tf
