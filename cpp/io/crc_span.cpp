#include "io/crc_span.hpp"

#include <algorithm>

#include "base/parallel.hpp"

namespace tf {

CrcSpan::CrcSpan(SpanPtr parent, std::uint64_t offset, std::uint64_t size, std::uint32_t crc,
                 std::string record, Polynomial polynomial)
    : SliceSpan(std::move(parent), offset, size),
      expected_(crc),
      polynomial_(polynomial),
      record_(std::move(record)) {}

void CrcSpan::read(std::uint64_t offset, MutableBytes out) const {
  SliceSpan::read(offset, out);
  absorb_if_worthwhile(offset, out);
}

void CrcSpan::visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const {
  SliceSpan::visit(offset, size, [&](Bytes bytes) {
    absorb_if_worthwhile(offset, bytes);
    visitor(bytes);
  });
}

void CrcSpan::find_checksums(std::vector<const CrcSpan*>& found) const {
  found.push_back(this);
  SliceSpan::find_checksums(found);
}

void CrcSpan::absorb_if_worthwhile(std::uint64_t offset, Bytes bytes) const {
  if (verified_) return;
  if (bytes.size() == size() && crc32_share(bytes, 0, polynomial_) == expected_) {
    verified_ = true;
    return;
  }
  // Keeping track of many small scattered reads costs more than reading them again.
  if (bytes.size() >= 32 * KiB) absorb(offset, bytes);
}

CrcSpan::Tally& CrcSpan::tally() const {
  std::call_once(tally_made_, [this] { tally_ = std::make_unique<Tally>(); });
  return *tally_;
}

std::vector<CrcSpan::Range> CrcSpan::Tally::unseen(Range range) const {
  std::vector<Range> gaps;
  auto next = seen.upper_bound(range.begin);
  if (next != seen.begin()) range.begin = std::max(range.begin, std::prev(next)->second);
  for (; next != seen.end() && next->first < range.end; ++next) {
    gaps.push_back({range.begin, next->first});
    range.begin = next->second;
  }
  if (range.begin < range.end) gaps.push_back(range);
  return gaps;
}

void CrcSpan::absorb(std::uint64_t offset, Bytes bytes) const {
  auto& [mutex, seen, crc] = tally();
  std::unique_lock lock(mutex);
  for (const Range gap : tally_->unseen({offset, offset + bytes.size()})) {
    lock.unlock();
    const std::uint32_t share =
        crc32_share(bytes.subspan(gap.begin - offset, gap.end - gap.begin), size() - gap.end, polynomial_);
    lock.lock();
    const auto still = tally_->unseen(gap);
    // Another thread got to some of it meanwhile; what is left over waits for the final pass.
    if (still.size() != 1 || still[0].begin != gap.begin || still[0].end != gap.end) continue;
    crc ^= share;
    auto entry = seen.emplace(gap.begin, gap.end).first;
    if (const auto after = seen.find(gap.end); after != seen.end()) {
      entry->second = after->second;
      seen.erase(after);
    }
    if (entry != seen.begin() && std::prev(entry)->second == gap.begin) {
      std::prev(entry)->second = entry->second;
      seen.erase(entry);
    }
  }
}

void verify_checksums(std::vector<const CrcSpan*> spans) {
  std::erase_if(spans, [](const CrcSpan* span) { return span->verified_.load(); });
  std::ranges::sort(spans, {}, [](const CrcSpan* span) { return std::pair(span->origin(), span); });
  // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile the subrange that ranges::unique returns.
  spans.erase(std::unique(spans.begin(), spans.end()), spans.end());

  std::vector<std::pair<const CrcSpan*, CrcSpan::Range>> reads;
  do {
    reads.clear();
    for (const CrcSpan* span : spans) {
      const std::scoped_lock lock(span->tally().mutex);
      for (const auto [begin, end] : span->tally().unseen({0, span->size()})) {
        for (auto at = begin; at < end; at += kWindow)
          reads.push_back({span, {at, std::min(end, at + kWindow)}});
      }
    }
    parallel_for(reads.size(), [&](std::size_t i) {
      const CrcSpan& span = *reads[i].first;
      const CrcSpan::Range range = reads[i].second;
      span.SliceSpan::visit(range.begin, range.end - range.begin,
                            [&](Bytes bytes) { span.absorb(range.begin, bytes); });
    });
  } while (!reads.empty());

  for (const CrcSpan* span : spans) {
    const std::scoped_lock lock(span->tally().mutex);
    if (span->tally().crc == span->expected_) continue;
    fail_input(span->label(), ": record '", span->record_, "' is damaged: its CRC-32",
               span->polynomial_ == Polynomial::crc32c ? "C" : "", " is ", std::hex, span->tally().crc,
               " but the file says ", span->expected_, "; fetch the file again");
  }
}

}  // namespace tf
