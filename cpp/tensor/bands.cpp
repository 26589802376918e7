#include <array>
#include <map>
#include <mutex>

#include "base/buffer.hpp"
#include "tensor/computed_span.hpp"

namespace tf {
namespace {

constexpr std::int64_t kBandSize = 2 * MiB;

struct Band {
  std::mutex mutex;
  Buffer bytes;  // empty until it has been read
};

// A band lives for as long as it is among the last few that some thread used, so memory stays flat.
thread_local std::array<std::shared_ptr<Band>, 4> recent_bands;

/// A transposed tensor in C order. A thin slice of it costs a read for each stored row, so a band is read
/// at once and shared by the pieces that fall into it.
class BandedSpan final : public ComputedSpan {
 public:
  explicit BandedSpan(const View& tensor)
      : ComputedSpan({tensor}, tensor.count(), tensor.dtype()),
        tensor_(tensor),
        band_length_(kBandSize / tensor.dtype()->size) {}

 private:
  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    const std::int64_t item_size = tensor_.dtype()->size;
    for (const std::int64_t end = first + count; first < end;) {
      const std::int64_t within = first % band_length_;
      const std::int64_t taken = std::min(end - first, band_length_ - within);
      to = std::copy_n(band_at(first - within)->bytes.data() + within * item_size, taken * item_size, to);
      first += taken;
    }
  }

  std::shared_ptr<Band> band_at(std::int64_t first) const {
    const std::shared_ptr<Band> band = find_or_add(first);
    if (std::ranges::find(recent_bands, band) == recent_bands.end()) {
      // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile the subrange that it would return.
      std::rotate(recent_bands.begin(), recent_bands.end() - 1, recent_bands.end());
      recent_bands[0] = band;
    }
    const std::scoped_lock lock(band->mutex);
    if (band->bytes.data() == nullptr) {
      const std::int64_t count = std::min(band_length_, tensor_.count() - first);
      Buffer bytes(count * tensor_.dtype()->size);
      read_range(tensor_, first, count, bytes.data());
      band->bytes = std::move(bytes);
    }
    return band;
  }

  std::shared_ptr<Band> find_or_add(std::int64_t first) const {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Band> band = bands_[first].lock();
    if (!band) bands_[first] = band = std::make_shared<Band>();
    return band;
  }

  View tensor_;
  std::int64_t band_length_;
  mutable std::mutex mutex_;
  mutable std::map<std::int64_t, std::weak_ptr<Band>> bands_;
};

}  // namespace

View read_in_bands(const View& tensor) {
  if (tensor.is_contiguous() || tensor.source()->in_memory()) return tensor;
  return {std::make_shared<BandedSpan>(tensor), tensor.dtype(), tensor.shape()};
}

}  // namespace tf
