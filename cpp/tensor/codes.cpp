#include "tensor/codes.hpp"

#include <cmath>

#include "base/buffer.hpp"
#include "kernels/arithmetic.hpp"
#include "tensor/batched_span.hpp"

namespace tf {
namespace {

/// Unpacks integers [first, first + count) of a stream of bits.
void unpack_run(const std::byte* from, std::int64_t first, std::int64_t count, Packing packing,
                std::byte* to) {
  const auto unpack_one = [&](std::int64_t index) {
    const std::int64_t bit = (packing.high_first ? index ^ 1 : index) * packing.bits;
    unsigned window = load<std::uint8_t>(from + bit / 8);
    if (bit % 8 + packing.bits > 8) window |= load<std::uint8_t>(from + bit / 8 + 1) << 8;
    return static_cast<std::byte>(window >> bit % 8 & ((1U << packing.bits) - 1));
  };
  std::int64_t done = 0;
  if (packing.bits == 8) {
    done = std::copy_n(from + first, count, to) - to;
  } else if (packing.bits == 4) {
    if (first % 2 != 0) to[done++] = unpack_one(first);
    const std::byte* pairs = from + (first + done) / 2;
    const int shift = packing.high_first ? 4 : 0;
    const std::int64_t pair_count = (count - done) / 2;
    for (std::int64_t i = 0; i < pair_count; ++i) {
      const auto pair = load<std::uint8_t>(pairs + i);
      store(to + done + 2 * i,
            static_cast<std::uint16_t>((pair >> shift & 15) | (pair >> (4 - shift) & 15) << 8));
    }
    done += 2 * pair_count;
  }
  for (; done < count; ++done) to[done] = unpack_one(first + done);
}

class UnpackedSpan final : public ComputedSpan {
 public:
  UnpackedSpan(const View& packed, std::int64_t columns, Packing packing)
      : ComputedSpan({packed}, element_count({packed.shape()[0], columns}), dtypes::uint8),
        bytes_(as_span(read_in_bands(packed))),
        row_size_(packed.shape()[1] * packed.dtype()->size),
        columns_(columns),
        packing_(packing) {}

 private:
  // So many integers fill whole words, whatever their width.
  static constexpr std::int64_t kPeriod = 32;

  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    for_each_box(first, count, columns_, [&](const MatrixBox& box) {
      const std::int64_t skipped = box.column % kPeriod;
      const std::int64_t begin = (box.column - skipped) / 8 * packing_.bits;
      const std::int64_t end =
          std::min(row_size_, ceil_div(box.column + box.columns, kPeriod) * 4 * packing_.bits);
      const Scratch packed((box.rows - 1) * row_size_ + end - begin);
      bytes_->read(box.row * row_size_ + begin, packed.bytes());
      if (packing_.addend != 0) add_to_words(packed.bytes());
      for (std::int64_t row = 0; row < box.rows; ++row) {
        unpack_run(packed.data() + row * row_size_, skipped, box.columns, packing_,
                   to + box.before + row * columns_);
      }
    });
  }

  void add_to_words(MutableBytes words) const {
    for (std::size_t at = 0; at < words.size(); at += 4) {
      store(&words[at], load<std::uint32_t>(&words[at]) + packing_.addend);
    }
  }

  SpanPtr bytes_;
  std::int64_t row_size_;
  std::int64_t columns_;
  Packing packing_;
};

class ScaledSpan final : public BatchedSpan {
 public:
  ScaledSpan(const View& codes, const Scaling& scaling)
      : BatchedSpan({codes, scaling.table, scaling.scales, scaling.zeros.value_or(codes),
                     scaling.groups.value_or(codes)},
                    codes.count(), dtypes::float32),
        codes_(as_span(codes)),
        scaling_(scaling),
        levels_(read_floats(scaling.table, 0, scaling.table.count())),
        rows_(codes.shape()[codes.rank() - 2]),
        columns_(codes.shape().back()),
        scale_columns_(scaling.scales.shape().back()) {
    scaling_.scales = read_in_bands(scaling.scales);
    if (scaling.zeros) scaling_.zeros = read_in_bands(*scaling.zeros);
  }

 private:
  void produce(std::int64_t first, std::int64_t count, const BatchSink& sink) const override {
    const Scratch batch(4 * kBatchLength);
    for_each_run(first, count, [&](std::int64_t position, const CodeRun& run) {
      arithmetic_kernels().scale_codes(run, batch.data());
      sink(position, batch.data(), run.count);
    });
  }

 protected:
  void write(std::int64_t first, std::int64_t count, std::span<const Step> steps,
             std::byte* to) const override {
    if (steps.size() != 1 || steps[0].to != dtypes::bfloat16)
      return BatchedSpan::write(first, count, steps, to);
    const Scratch batch(4 * kBatchLength);
    for_each_run(first, count, [&](std::int64_t position, const CodeRun& run) {
      if (arithmetic_kernels().try_scale_to_bfloat(run, to + 2 * position)) return;
      arithmetic_kernels().scale_codes(run, batch.data());
      apply_steps(steps, batch.data(), to + 2 * position, run.count);
    });
  }

 private:
  /// Cuts a range into runs that lie within a row and a batch.
  void for_each_run(std::int64_t first, std::int64_t count,
                    const std::function<void(std::int64_t position, const CodeRun&)>& take) const {
    const std::vector<std::int32_t> groups = read_groups();
    const auto group_of = [&](std::int64_t column) {
      return groups.empty() ? column / scaling_.block_columns : 0;
    };
    codes_->visit(first, count, [&](Bytes codes) {
      for_each_box(first, count, columns_, [&](const MatrixBox& box) {
        const std::int64_t end_group =
            groups.empty() ? group_of(box.column + box.columns - 1) + 1 : scale_columns_;
        const std::int64_t begin = first_scale_of(box.row) + group_of(box.column);
        const std::int64_t end = first_scale_of(box.row + box.rows - 1) + end_group;
        const std::vector<float> scales = read_scales(begin, end - begin);
        const std::vector<float> zeros = scaling_.zeros ? read_floats(*scaling_.zeros, begin, end - begin)
                                                        : std::vector<float>(end - begin);
        for (std::int64_t row = 0; row < box.rows; ++row) {
          for (std::int64_t done = 0; done < box.columns; done += kBatchLength) {
            const std::int64_t at = box.before + row * columns_ + done;
            const std::int64_t column = box.column + done;
            const std::int64_t scale = first_scale_of(box.row + row) + group_of(column) - begin;
            const CodeRun run = {.codes = &codes[at],
                                 .count = std::min(kBatchLength, box.columns - done),
                                 .levels = &levels_,
                                 .scales = &scales[scale],
                                 .zeros = &zeros[scale],
                                 .group_size = scaling_.block_columns,
                                 .skipped = column % scaling_.block_columns,
                                 .groups = groups.empty() ? nullptr : &groups[column]};
            take(at, run);
          }
        }
      });
    });
  }

  /// Rows count through all the matrices of a stack.
  std::int64_t first_scale_of(std::int64_t row) const {
    const std::int64_t scale_row =
        row / rows_ * ceil_div(rows_, scaling_.block_rows) + row % rows_ / scaling_.block_rows;
    return scale_row * scale_columns_;
  }

  std::vector<float> read_scales(std::int64_t first, std::int64_t count) const {
    std::vector<float> scales = read_floats(scaling_.scales, first, count);
    if (const float divisor = scaling_.divisor; divisor != 1) {
      for (float& scale : scales) scale /= divisor;
    }
    const auto damaged = std::ranges::find_if(scales, [](float scale) { return !std::isfinite(scale); });
    if (damaged != scales.end()) {
      fail_input(scaling_.scales.source()->label(), ": scale ", first + (damaged - scales.begin()), " is ",
                 *damaged, "; the file is damaged");
    }
    return scales;
  }

  /// Empty if the groups are the plain blocks, which is faster.
  std::vector<std::int32_t> read_groups() const {
    if (!scaling_.groups) return {};
    std::vector<std::int32_t> groups(columns_);
    read_values(*scaling_.groups, reinterpret_cast<std::byte*>(groups.data()));
    for (const std::int32_t group : groups) {
      if (group >= 0 && group < scale_columns_) continue;
      fail_input(scaling_.groups->source()->label(), ": a column is in group ", group, ", but there are ",
                 scale_columns_, " groups; the file is damaged");
    }
    for (std::int64_t start = 0; start < columns_; start += scaling_.block_columns) {
      const auto block = std::span(groups).subspan(start, std::min(scaling_.block_columns, columns_ - start));
      if (std::ranges::count(block, start / scaling_.block_columns) != std::ssize(block)) return groups;
    }
    return {};
  }

  SpanPtr codes_;
  Scaling scaling_;
  Levels levels_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t scale_columns_;
};

void check_scale_shapes(const Shape& codes, const Scaling& scaling) {
  const Shape& scales = scaling.scales.shape();
  Shape expected = codes;
  expected[codes.size() - 2] = ceil_div(codes[codes.size() - 2], scaling.block_rows);
  expected.back() =
      scaling.groups && !scales.empty() ? scales.back() : ceil_div(codes.back(), scaling.block_columns);
  if (scales != expected) {
    fail_input("weights of shape ", describe(codes), " in blocks of ", scaling.block_rows, " x ",
               scaling.block_columns, " need scales of shape ", describe(expected), ", not ",
               describe(scales));
  }
  if (scaling.zeros && scaling.zeros->shape() != scales) {
    fail_input("the zero points have shape ", describe(scaling.zeros->shape()), " and the scales ",
               describe(scales));
  }
  if (scaling.groups && scaling.groups->shape() != Shape{codes.back()}) {
    fail_input("the group indices have shape ", describe(scaling.groups->shape()), " for ", codes.back(),
               " columns");
  }
}

}  // namespace

View unpack_codes(const View& packed, std::int64_t columns, Packing packing) {
  const std::int64_t item_size = packed.dtype()->size;
  if (packing.bits < 1 || packing.bits > 8) fail_input("codes of ", packing.bits, " bits are not supported");
  if ((packing.high_first && packing.bits != 4) || (packing.addend != 0 && item_size != 4)) {
    fail_input("this packing is not defined for ", packing.bits, " bits in ", packed.dtype()->name);
  }
  const std::int64_t words = ceil_div(checked_mul(columns, packing.bits), 8 * item_size);
  if (packed.rank() != 2 || packed.shape()[1] != words) {
    fail_input("rows of ", columns, " codes of ", packing.bits, " bits take ", words, " ",
               packed.dtype()->name, " values, but the packed shape is ", describe(packed.shape()));
  }
  return {
      std::make_shared<UnpackedSpan>(packed, columns, packing), dtypes::uint8, {packed.shape()[0], columns}};
}

View scale_codes(const View& codes, const Scaling& scaling) {
  if (codes.rank() < 2 || codes.dtype()->size != 1) {
    fail_input("expected a matrix of one-byte codes, not ", codes.dtype()->name, " ",
               describe(codes.shape()));
  }
  if (scaling.block_rows < 1 || scaling.block_columns < 1) {
    fail_input("a block cannot be ", scaling.block_rows, " x ", scaling.block_columns);
  }
  if (scaling.table.count() < 1 || scaling.table.count() > 256) {
    fail_input("a table of codes has ", scaling.table.count(), " values");
  }
  require_dtype(scaling.table, dtypes::float32, "the table of codes");
  require_dtype(scaling.scales, dtypes::float32, "the scales");
  if (scaling.zeros) require_dtype(*scaling.zeros, dtypes::float32, "the zero points");
  if (scaling.groups) require_dtype(*scaling.groups, dtype_named("int32"), "the group indices");
  check_scale_shapes(codes.shape(), scaling);
  return {std::make_shared<ScaledSpan>(codes, scaling), dtypes::float32, codes.shape()};
}

}  // namespace tf
