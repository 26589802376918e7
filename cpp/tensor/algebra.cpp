#include "tensor/algebra.hpp"

#include <array>
#include <atomic>
#include <cmath>
#include <mutex>
#include <utility>

#include "base/buffer.hpp"
#include "kernels/arithmetic.hpp"
#include "tensor/batched_span.hpp"

namespace tf {
namespace {

// So many float32 values are read at once where a whole factor or matrix has to be gone through.
constexpr std::int64_t kSlabLength = 256 * KiB;

template <class T>
class SumSpan final : public BatchedSpan {
 public:
  SumSpan(const std::vector<View>& terms, const std::vector<double>& weights, double divisor,
          Arithmetic::AddWeighted<T> add)
      : BatchedSpan(terms, terms[0].count(), terms[0].dtype()),
        weights_(weights.begin(), weights.end()),
        divisor_(static_cast<T>(divisor)),
        add_(add) {
    for (const View& term : terms) terms_.push_back(flattened(term));
  }

 private:
  void produce(std::int64_t first, std::int64_t count, const BatchSink& sink) const override {
    const auto term = [&](std::size_t index) { return terms_[index].slice(0, first, count); };
    if (terms_.size() == 2 && divisor_ == 1 && terms_[0].steps().empty() && is_batched(term(0))) {
      // A low-rank update: each batch of the product goes on with its part of the base.
      return visit_values(term(1).stored(), [&](Bytes stored) {
        produce_stored(term(0), [&](std::int64_t position, std::byte* sums, std::int64_t length) {
          add_term(1, stored.subspan(position * terms_[1].stored_dtype()->size), sums, length);
          sink(position, sums, length);
        });
      });
    }
    const Scratch sums(count * sizeof(T));
    read_values(term(0), sums.data());
    for (std::size_t i = 1; i < terms_.size(); ++i) {
      visit_values(term(i).stored(), [&](Bytes stored) { add_term(i, stored, sums.data(), count); });
    }
    if (divisor_ != 1 || terms_.size() == 1) finish(sums.bytes());
    sink(0, sums.data(), count);
  }

  /// The first term's weight is applied when the second is added.
  void add_term(std::size_t index, Bytes stored, std::byte* sums, std::int64_t count) const {
    const View& term = terms_[index];
    const T sum_weight = index == 1 ? weights_[0] : 1;
    if (term.steps().empty()) return add_(sums, sum_weight, stored.data(), weights_[index], count);
    alignas(64) std::array<std::byte, kBatchLength * sizeof(T)> batch;
    for (std::int64_t done = 0; done < count; done += kBatchLength) {
      const std::int64_t length = std::min(kBatchLength, count - done);
      apply_steps(term.steps(), &stored[done * term.stored_dtype()->size], batch.data(), length);
      add_(sums + done * sizeof(T), sum_weight, batch.data(), weights_[index], length);
    }
  }

  void finish(MutableBytes sums) const {
    const T weight = terms_.size() == 1 ? weights_[0] : 1;
    const T divisor = divisor_;
    for (std::size_t at = 0; at < sums.size(); at += sizeof(T)) {
      store<T>(&sums[at], load<T>(&sums[at]) * weight / divisor);
    }
  }

  std::vector<View> terms_;
  std::vector<T> weights_;
  T divisor_;
  Arithmetic::AddWeighted<T> add_;
};

/// Some columns of a product's right factor. Each thread keeps the last that it read, because a product that
/// is transposed or cut is asked for the same part of row after row.
struct FactorSlab {
  std::uint64_t product = 0;
  std::int64_t start = 0, width = 0;
  Buffer values;
};
thread_local FactorSlab last_slab;
std::atomic<std::uint64_t> products_made = 0;

class ProductSpan final : public BatchedSpan {
 public:
  ProductSpan(const View& left, const View& right)
      : BatchedSpan({left, right}, element_count({left.shape()[0], right.shape()[1]}), dtypes::float32),
        left_(read_in_bands(left)),
        right_(read_in_bands(right)),
        depth_(right.shape()[0]),
        columns_(right.shape()[1]) {}

 private:
  // A tile of the product stays in the nearest cache.
  static constexpr std::int64_t kTileRows = 6;
  static constexpr std::int64_t kTileColumns = 1024;

  void produce(std::int64_t first, std::int64_t count, const BatchSink& sink) const override {
    const std::int64_t first_row = first / columns_;
    const std::int64_t rows = ceil_div(first + count, columns_) - first_row;
    const std::int64_t slab_width = std::max<std::int64_t>(kSlabLength / depth_, 1);
    const std::int64_t first_column = rows == 1 ? first % columns_ : 0;
    const std::int64_t end_column = rows == 1 ? first_column + count : columns_;
    visit_values(left_.slice(0, first_row, rows), [&](Bytes left) {
      for (std::int64_t start = first_column; start < end_column; start += slab_width) {
        const std::int64_t width = std::min(slab_width, end_column - start);
        FactorSlab right = take_slab(start, width);
        for_each_box(first, count, columns_, [&](const MatrixBox& box) {
          const std::int64_t begin = std::max(box.column, start);
          const std::int64_t end = std::min(box.column + box.columns, start + width);
          if (begin >= end) return;
          multiply(&left[4 * (box.row - first_row) * depth_], right.values.data() + 4 * (begin - start),
                   width, {box.row, box.rows, begin, end - begin, box.before + begin - box.column}, sink);
        });
        last_slab = std::move(right);
      }
    });
  }

  /// The slab leaves the thread's keeping while it is in use, since a factor may itself be a product.
  FactorSlab take_slab(std::int64_t start, std::int64_t width) const {
    FactorSlab slab = std::exchange(last_slab, {});
    if (slab.product == number_ && slab.start == start && slab.width == width) return slab;
    const View columns = right_.slice(1, start, width);
    if (std::cmp_less(slab.values.size(), columns.size())) slab.values = Buffer(columns.size());
    read_values(columns, slab.values.data());
    return {number_, start, width, std::move(slab.values)};
  }

  /// `left` and `right` point at the box's first row and first column.
  void multiply(const std::byte* left, const std::byte* right, std::int64_t right_stride,
                const MatrixBox& box, const BatchSink& sink) const {
    const Scratch tile(4 * kTileRows * kTileColumns);
    for (std::int64_t row = 0; row < box.rows; row += kTileRows) {
      for (std::int64_t column = 0; column < box.columns; column += kTileColumns) {
        const ProductBox part = {.left = left + 4 * row * depth_,
                                 .right = right + 4 * column,
                                 .right_stride = right_stride,
                                 .to = tile.data(),
                                 .to_stride = kTileColumns,
                                 .rows = std::min(kTileRows, box.rows - row),
                                 .columns = std::min(kTileColumns, box.columns - column),
                                 .depth = depth_};
        arithmetic_kernels().multiply(part);
        for (std::int64_t i = 0; i < part.rows; ++i) {
          sink(box.before + (row + i) * columns_ + column, tile.data() + 4 * i * kTileColumns, part.columns);
        }
      }
    }
  }

  View left_;
  View right_;
  std::int64_t depth_;
  std::int64_t columns_;
  std::uint64_t number_ = ++products_made;
};

/// Squares are summed in float64, so a length is the correctly rounded one almost always.
class LengthScaledSpan final : public ComputedSpan {
 public:
  LengthScaledSpan(const View& matrix, const View& lengths, std::size_t axis)
      : ComputedSpan({matrix, lengths}, matrix.count(), dtypes::float32),
        matrix_(matrix),
        lengths_(lengths),
        by_row_(axis == 0),
        columns_(matrix.shape()[1]) {}

 private:
  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    read_range(matrix_, first, count, to);
    for_each_box(first, count, columns_, [&](const MatrixBox& box) {
      std::byte* values = to + 4 * box.before;
      const std::vector<float> factors = !by_row_                 ? column_factors(box.column, box.columns)
                                         : box.columns < columns_ ? std::vector{cut_row_factor(box.row)}
                                                                  : row_factors(values, box.row, box.rows);
      for (std::int64_t row = 0; row < box.rows; ++row, values += 4 * box.columns) {
        for (std::int64_t i = 0; i < box.columns; ++i)
          store(values + 4 * i, factors[by_row_ ? row : i] * load<float>(values + 4 * i));
      }
    });
  }

  /// A row that is read in parts, as a transpose reads all of them, is measured once.
  float cut_row_factor(std::int64_t row) const {
    std::unique_lock lock(mutex_);
    factors_.resize(matrix_.shape()[0], NAN);
    if (!std::isnan(factors_[row])) return factors_[row];
    lock.unlock();
    float factor = 0;
    visit_values(matrix_.slice(0, row, 1),
                 [&](Bytes values) { factor = row_factors(values.data(), row, 1)[0]; });
    lock.lock();
    return factors_[row] = factor;
  }

  std::vector<float> row_factors(const std::byte* values, std::int64_t first_row, std::int64_t rows) const {
    std::vector<double> squares(rows);
    for (std::int64_t row = 0; row < rows; ++row) {
      double sum = 0;
      for (std::int64_t i = 0; i < columns_; ++i) sum += square(&values[4 * (row * columns_ + i)]);
      squares[row] = sum;
    }
    return factors_for(squares, first_row);
  }

  /// Columns need a pass of their own over the whole matrix, which the first reader makes.
  std::vector<float> column_factors(std::int64_t first, std::int64_t count) const {
    const std::scoped_lock lock(mutex_);
    if (factors_.empty()) factors_ = factors_for(column_squares(), 0);
    return {factors_.begin() + first, factors_.begin() + first + count};
  }

  std::vector<double> column_squares() const {
    std::vector<double> squares(columns_);
    const std::int64_t rows = matrix_.shape()[0];
    const std::int64_t slab_rows = std::max<std::int64_t>(kSlabLength / columns_, 1);
    for (std::int64_t row = 0; row < rows; row += slab_rows) {
      visit_values(matrix_.slice(0, row, std::min(slab_rows, rows - row)), [&](Bytes values) {
        for (; !values.empty(); values = values.subspan(4 * columns_)) {
          for (std::int64_t i = 0; i < columns_; ++i) squares[i] += square(&values[4 * i]);
        }
      });
    }
    return squares;
  }

  std::vector<float> factors_for(const std::vector<double>& squares, std::int64_t first) const {
    std::vector<float> factors = read_floats(lengths_, first, std::ssize(squares));
    for (std::size_t i = 0; i < factors.size(); ++i) {
      if (squares[i] == 0) {
        fail_input(by_row_ ? "row " : "column ", first + i, " is all zero, so it cannot be given a length");
      }
      factors[i] /= static_cast<float>(std::sqrt(squares[i]));
    }
    return factors;
  }

  static double square(const std::byte* at) {
    const double value = load<float>(at);
    return value * value;
  }

  View matrix_;
  View lengths_;
  bool by_row_;
  std::int64_t columns_;
  mutable std::mutex mutex_;
  mutable std::vector<float> factors_;  // of all columns, or of the rows that were cut
};

}  // namespace

View weighted_sum(const std::vector<View>& terms, const std::vector<double>& weights, double divisor) {
  if (terms.empty() || terms.size() != weights.size()) {
    fail_input("a sum has ", terms.size(), " terms and ", weights.size(), " weights");
  }
  const Shape& shape = terms[0].shape();
  const DType dtype = terms[0].dtype() == dtypes::float64 ? dtypes::float64 : dtypes::float32;
  for (const View& term : terms) {
    require_dtype(term, dtype, "the terms of a sum");
    if (term.shape() != shape)
      fail_input("cannot add shapes ", describe(shape), " and ", describe(term.shape()));
  }
  const Arithmetic& fast = arithmetic_kernels();
  if (dtype == dtypes::float64) {
    return {std::make_shared<SumSpan<double>>(terms, weights, divisor, fast.add_weighted_doubles), dtype,
            shape};
  }
  return {std::make_shared<SumSpan<float>>(terms, weights, divisor, fast.add_weighted), dtype, shape};
}

View matrix_product(const View& left, const View& right) {
  for (const View* factor : {&left, &right}) require_dtype(*factor, dtypes::float32, "a factor");
  if (left.rank() != 2 || right.rank() != 2 || left.shape()[1] != right.shape()[0] || left.shape()[1] == 0) {
    fail_input("cannot multiply shapes ", describe(left.shape()), " and ", describe(right.shape()));
  }
  return {std::make_shared<ProductSpan>(left, right), dtypes::float32, {left.shape()[0], right.shape()[1]}};
}

View scale_to_lengths(const View& matrix, const View& lengths, std::size_t axis) {
  require_dtype(matrix, dtypes::float32, "the matrix");
  require_dtype(lengths, dtypes::float32, "the lengths");
  if (matrix.rank() != 2 || axis > 1 || lengths.count() != matrix.shape()[axis]) {
    fail_input(lengths.count(), " lengths do not fit axis ", axis, " of shape ", describe(matrix.shape()));
  }
  return {std::make_shared<LengthScaledSpan>(matrix, lengths, axis), dtypes::float32, matrix.shape()};
}

}  // namespace tf
