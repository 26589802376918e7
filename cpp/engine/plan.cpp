#include "engine/plan.hpp"

namespace tf {

void Plan::grow(std::uint64_t size) {
  size_ = checked_add(static_cast<std::int64_t>(size_), static_cast<std::int64_t>(size));
  if (covering_ != kNoChecksum) checksums_[covering_].end = size_;
  if (has_text_ && !checksums_.empty()) fail_usage("a plan cannot have both text and checksums");
}

void Plan::add_bytes(std::string_view bytes) {
  if (items_.empty() || items_.back().values != nullptr || items_.back().checksum != covering_) {
    items_.push_back({{}, nullptr, size_, covering_});
  }
  items_.back().literal += bytes;
  grow(bytes.size());
}

void Plan::add_values(Values values) {
  const std::int64_t size = values.tensor.size();
  if (size == 0) return;
  items_.push_back({{}, std::make_unique<Values>(std::move(values)), size_, covering_});
  grow(size);
}

void Plan::add_tensor(const View& tensor, std::string name) {
  add_values({tensor, std::move(name), nullptr});
}

void Plan::add_text(const View& tensor, std::string name, TextStyle style) {
  if (tensor.dtype() != dtypes::float32 && tensor.dtype() != dtypes::float64) {
    fail_usage("only float32 and float64 are printed, not ", tensor.dtype()->name);
  }
  if (tensor.count() == 0) return;
  if (style.row_length < 1) fail_usage("a printed row needs at least one value");
  has_text_ = true;
  add_values({tensor, std::move(name), std::make_unique<TextStyle>(std::move(style))});
}

std::size_t Plan::new_checksum() {
  checksums_.emplace_back();
  return checksums_.size() - 1;
}

void Plan::cover(std::size_t checksum) {
  if (checksum != kNoChecksum && checksum >= checksums_.size()) fail_usage("no such checksum");
  covering_ = checksum;
}

void Plan::add_checksum(std::size_t checksum) {
  checksums_.at(checksum).stored_at.push_back(size_);
  add_bytes(std::string(4, '\0'));
}

}  // namespace tf
