#include "engine/reduce.hpp"

#include <algorithm>
#include <cmath>

#include "base/buffer.hpp"
#include "base/parallel.hpp"
#include "engine/engine.hpp"
#include "engine/tiling.hpp"
#include "tensor/read.hpp"

namespace tf {
namespace {

// Fixed, so that floating-point sums are grouped the same way at any thread count.
constexpr std::int64_t kStatisticsPiece = MiB;

template <class Result, class Reduce>
Result reduce_pieces(const Tiling& tiling, const Reduce& reduce, void (*merge)(Result&, const Result&)) {
  std::vector<Result> results(tiling.count());
  parallel_for(results.size(), [&](std::size_t i) { results[i] = reduce(tiling[i]); });
  Result total;
  for (const Result& result : results) merge(total, result);
  return total;
}

/// Small tensors are left to a remote span's own guess, which fetches their neighbours with them.
void announce_if_large(const View& tensor) {
  if (tensor.size() > std::int64_t{MiB}) tensor.will_read();
}

void merge_statistics(Statistics& total, const Statistics& part) {
  total.nan += part.nan;
  total.infinite += part.infinite;
  if (part.finite == 0) return;
  const double shift = part.mean - total.mean;
  const double weight = static_cast<double>(part.finite) / static_cast<double>(total.finite + part.finite);
  total.squared_deviation +=
      part.squared_deviation + shift * shift * static_cast<double>(total.finite) * weight;
  total.mean += shift * weight;
  total.finite += part.finite;
  total.min = std::min(total.min, part.min);
  total.max = std::max(total.max, part.max);
}

Statistics piece_statistics(const Piece& piece) {
  const DType dtype = piece.box.dtype();
  Statistics result;
  visit_values(piece.box, [&](Bytes bytes) {
    // Sums are taken about the first value, which keeps the variance of nearly equal values exact.
    double origin = 0;
    double sum = 0;
    double squares = 0;
    for (std::size_t at = 0; at < bytes.size(); at += dtype->scalar_size()) {
      const double value = dtype == dtypes::float32 ? load<float>(&bytes[at]) : dtype->to_double(&bytes[at]);
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? result.nan : result.infinite);
        continue;
      }
      if (result.finite++ == 0) origin = value;
      result.min = std::min(result.min, value);
      result.max = std::max(result.max, value);
      sum += value - origin;
      squares += (value - origin) * (value - origin);
    }
    const double mean_offset = sum / static_cast<double>(std::max<std::int64_t>(result.finite, 1));
    result.mean = origin + mean_offset;
    result.squared_deviation = std::max(0.0, squares - sum * mean_offset);
  });
  return result;
}

void merge_differences(Difference& total, const Difference& part) {
  if (total.count == 0) total.first = part.first;
  total.count += part.count;
  total.max_absolute = std::max(total.max_absolute, part.max_absolute);
  total.max_relative = std::max(total.max_relative, part.max_relative);
}

/// One real number of an element. A long double holds every 64-bit integer, where a double would round.
long double exact_value(DType dtype, const std::byte* at) {
  if (!dtype->is_integer() || dtype->size < 8) return dtype->to_double(at);
  return dtype == dtypes::int64 ? static_cast<long double>(load<std::int64_t>(at)) : load<std::uint64_t>(at);
}

Difference compare_element(DType a_type, const std::byte* a, DType b_type, const std::byte* b,
                           Tolerance tolerance) {
  const bool by_bits = a_type == b_type &&
                       ((tolerance.absolute == 0 && tolerance.relative == 0) || a_type->to_double == nullptr);
  if (a_type == b_type && std::memcmp(a, b, a_type->size) == 0) return {};
  Difference result = {.count = by_bits ? 1 : 0};
  for (std::int64_t part = 0; a_type->to_double != nullptr && part < a_type->size / a_type->scalar_size();
       ++part) {
    const long double x = exact_value(a_type, a + part * a_type->scalar_size());
    const long double y = exact_value(b_type, b + part * b_type->scalar_size());
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    const bool finite = std::isfinite(x) && std::isfinite(y);
    const double gap = finite ? static_cast<double>(std::abs(x - y)) : INFINITY;
    const auto size = static_cast<double>(std::abs(y));
    if (finite && !by_bits && gap <= tolerance.absolute + tolerance.relative * size) continue;
    result.count = 1;
    result.max_absolute = std::max(result.max_absolute, gap);
    result.max_relative = std::max(result.max_relative, finite && y != 0 ? gap / size : INFINITY);
  }
  return result;
}

Difference compare_piece(const Piece& piece, const View& other, Tolerance tolerance) {
  const DType a_type = piece.box.dtype();
  const DType b_type = other.dtype();
  const std::int64_t count = piece.box.count();
  const Scratch b(count * b_type->size);
  read_range(other, piece.first, count, b.data());
  Difference total;
  visit_values(piece.box, [&](Bytes a) {
    if (a_type == b_type && std::memcmp(a.data(), b.data(), a.size()) == 0) return;
    for (std::int64_t i = 0; i < count; ++i) {
      Difference one =
          compare_element(a_type, &a[i * a_type->size], b_type, b.data() + i * b_type->size, tolerance);
      one.first = piece.first + i;
      if (one.count != 0) merge_differences(total, one);
    }
  });
  return total;
}

}  // namespace

Statistics statistics(const View& tensor) {
  announce_if_large(tensor);
  if (tensor.dtype()->to_double == nullptr) fail_input(tensor.dtype()->name, " has no numeric values");
  const auto result =
      reduce_pieces(Tiling(tensor, {.piece_size = kStatisticsPiece}), piece_statistics, merge_statistics);
  verify_sources({&tensor});
  return result;
}

Difference compare(const View& a, const View& b, Tolerance tolerance) {
  announce_if_large(a);
  announce_if_large(b);
  const auto is_complex = [](const View& tensor) { return tensor.dtype()->kind == DTypeInfo::Kind::complex; };
  const bool numeric = a.dtype()->to_double != nullptr && b.dtype()->to_double != nullptr;
  if (a.shape() != b.shape() || (a.dtype() != b.dtype() && (!numeric || is_complex(a) != is_complex(b)))) {
    fail_input("cannot compare ", a.dtype()->name, " ", describe(a.shape()), " with ", b.dtype()->name, " ",
               describe(b.shape()));
  }
  const auto result = reduce_pieces(
      Tiling(a, {.piece_size = 2 * MiB}),
      [&](const Piece& piece) { return compare_piece(piece, b, tolerance); }, merge_differences);
  verify_sources({&a, &b});
  return result;
}

void stream_values(const View& tensor, const Visitor& visitor) {
  announce_if_large(tensor);
  const Tiling tiling(tensor, {});
  for (std::size_t i = 0; i < tiling.count(); ++i) {
    visit_values(tiling[i].box, visitor);
    poll_interrupt();
  }
  verify_sources({&tensor});
}

}  // namespace tf
