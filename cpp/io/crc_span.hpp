#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "io/span.hpp"
#include "kernels/crc32.hpp"

namespace tf {

/// A span with a stored CRC. Whatever is read is checksummed on its way through, in any order,
/// so that `verify_checksums` has to read only the bytes that nobody asked for.
class CrcSpan final : public SliceSpan {
 public:
  CrcSpan(SpanPtr parent, std::uint64_t offset, std::uint64_t size, std::uint32_t crc, std::string record,
          Polynomial polynomial = Polynomial::crc32);

  void read(std::uint64_t offset, MutableBytes out) const override;
  void visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const override;
  void find_checksums(std::vector<const CrcSpan*>& found) const override;

  std::uint32_t expected() const { return expected_; }
  Polynomial polynomial() const { return polynomial_; }
  const std::string& record() const { return record_; }

  friend void verify_checksums(std::vector<const CrcSpan*> spans);

 private:
  struct Range {
    std::uint64_t begin, end;
  };
  /// The shares of the CRC so far. Most records of a model with very many are read whole, and never need one.
  struct Tally {
    std::mutex mutex;
    std::map<std::uint64_t, std::uint64_t> seen;  // begin -> end, merged
    std::uint32_t crc = 0;

    std::vector<Range> unseen(Range range) const;
  };

  Tally& tally() const;
  void absorb(std::uint64_t offset, Bytes bytes) const;
  void absorb_if_worthwhile(std::uint64_t offset, Bytes bytes) const;

  std::uint32_t expected_;
  Polynomial polynomial_;
  mutable std::once_flag tally_made_;
  mutable std::atomic<bool> verified_ = false;
  std::string record_;
  mutable std::unique_ptr<Tally> tally_;
};

/// Fails if any of the spans does not match its CRC.
void verify_checksums(std::vector<const CrcSpan*> spans);

}  // namespace tf
