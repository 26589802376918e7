// Each product below is rounded where Kaldi rounds it. That makes the values bit-exact, provided that the
// compiler does not fuse a multiply with an add, which the build forbids.

#include <limits>

#include "formats/kaldi.hpp"
#include "tensor/element_storage.hpp"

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
class LinearCodes final : public ElementStorage {
 public:
  LinearCodes(const Header& header, std::int64_t count, StoragePtr codes)
      : ElementStorage(codes->label(), count, 4),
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
  StoragePtr codes_;
};

/// CM: column-major bytes, on three linear pieces between each column's own quartiles.
class QuartileCodes final : public ElementStorage {
 public:
  QuartileCodes(const Header& header, std::int64_t count, StoragePtr quartiles, StoragePtr codes)
      : ElementStorage(codes->label(), count, 4),
        header_(header),
        quartiles_(std::move(quartiles)),
        codes_(std::move(codes)) {}

 private:
  std::array<float, 256> column_values(std::int64_t column) const {
    std::array<std::uint16_t, 4> stored;
    quartiles_->read(8 * column, std::as_writable_bytes(std::span(stored)));
    const auto quartile = [&](int i) {
      return header_.min + header_.range * (1.0F / 65535) * static_cast<float>(stored[i]);
    };
    constexpr std::array<int, 4> kKnots = {0, 64, 192, 255};
    std::array<float, 256> values;
    for (int code = 0, piece = 0; code < 256; ++code) {
      if (code > kKnots[piece + 1]) ++piece;
      const float rise = (quartile(piece + 1) - quartile(piece)) * static_cast<float>(code - kKnots[piece]);
      values[code] = static_cast<float>(quartile(piece) + rise * (1.0 / (kKnots[piece + 1] - kKnots[piece])));
    }
    return values;
  }

  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    codes_->visit(first, count, [&](Bytes codes) {
      std::array<float, 256> values = {};
      for (std::int64_t i = 0, left_in_column = 0; i < count; ++i, --left_in_column) {
        if (left_in_column == 0) {
          values = column_values((first + i) / header_.rows);
          left_in_column = header_.rows - (first + i) % header_.rows;
        }
        store(to + 4 * i, values[static_cast<std::size_t>(codes[i])]);
      }
    });
  }

  Header header_;
  StoragePtr quartiles_;
  StoragePtr codes_;
};

}  // namespace

Tensor read_compressed_matrix(Cursor& cursor, std::string_view token) {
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
  const StoragePtr quartiles = cursor.span(cursor.require(header.columns, 8));
  const StoragePtr codes = cursor.span(cursor.require(count, 1));
  const Tensor by_column(std::make_shared<QuartileCodes>(header, count, quartiles, codes), dtypes::float32,
                         {shape[1], shape[0]});
  return by_column.permute({1, 0});
}

}  // namespace tf
