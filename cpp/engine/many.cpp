#include "engine/many.hpp"

#include <algorithm>
#include <tuple>

#include "base/parallel.hpp"
#include "io/crc_span.hpp"
#include "tensor/read.hpp"

namespace tf {
namespace {

constexpr std::int64_t kLargestSmall = 256 * KiB;
constexpr std::size_t kPairsPerJob = 64;

std::vector<std::size_t> marked(const std::vector<std::uint8_t>& marks) {
  std::vector<std::size_t> indexes;
  for (std::size_t i = 0; i < marks.size(); ++i) {
    if (marks[i] != 0) indexes.push_back(i);
  }
  return indexes;
}

bool are_small_and_equal(const View* a, const View* b) {
  if (a == nullptr || b == nullptr || a->dtype() != b->dtype() || a->shape() != b->shape()) return false;
  if (a->size() > kLargestSmall) return false;
  bool equal = false;
  visit_values(*a, [&](Bytes first) {
    visit_values(*b, [&](Bytes second) { equal = as_text(first) == as_text(second); });
  });
  return equal;
}

}  // namespace

std::vector<std::size_t> perhaps_tied(Views views) {
  std::vector<std::uint8_t> doubtful(views.size());
  std::vector<std::tuple<std::uintptr_t, std::uint64_t, std::size_t>> starts;
  starts.reserve(views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i] == nullptr || views[i]->count() == 0) {
      doubtful[i] = 1;
      continue;
    }
    const auto [root, offset] = views[i]->source()->origin();
    starts.emplace_back(reinterpret_cast<std::uintptr_t>(root), offset + views[i]->offset(), i);
  }
  std::ranges::sort(starts);
  for (std::size_t i = 1; i < starts.size(); ++i) {
    const auto [root, offset, index] = starts[i];
    const auto [last_root, last_offset, last_index] = starts[i - 1];
    if (root == last_root && offset == last_offset) doubtful[index] = doubtful[last_index] = 1;
  }
  return marked(doubtful);
}

std::vector<std::size_t> perhaps_different(Views first, Views second) {
  if (first.size() != second.size()) fail_usage("tensors are compared in pairs");
  std::vector<std::uint8_t> doubtful(first.size());
  parallel_for(ceil_div(first.size(), kPairsPerJob), [&](std::size_t job) {
    for (std::size_t i = job * kPairsPerJob; i < std::min(first.size(), (job + 1) * kPairsPerJob); ++i)
      doubtful[i] = are_small_and_equal(first[i], second[i]) ? 0 : 1;
  });
  std::vector<const CrcSpan*> checksums;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (doubtful[i] != 0) continue;
    first[i]->source()->find_checksums(checksums);
    second[i]->source()->find_checksums(checksums);
  }
  verify_checksums(std::move(checksums));
  return marked(doubtful);
}

}  // namespace tf
