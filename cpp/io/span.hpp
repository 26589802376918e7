#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.hpp"

namespace tf {

class Span;
class CrcSpan;
using SpanPtr = std::shared_ptr<const Span>;
using Visitor = std::function<void(Bytes)>;

/// The most that a caller should `visit` at once: this is what keeps resident memory flat.
inline constexpr std::size_t kWindow = 4 * MiB;

/// Memory that may be handed to a user, and what keeps it alive. `data` is null if there is none.
struct Exposed {
  std::shared_ptr<void> owner;
  std::byte* data = nullptr;
  bool writable = true;
};

/// A sequence of bytes with random access: a file, memory, or something decoded on demand.
/// Callers stay within `size()`. All methods may be called from several threads at once.
class Span {
 public:
  Span(std::string label, std::uint64_t size) : label_(std::move(label)), size_(size) {}
  virtual ~Span() = default;
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  std::uint64_t size() const { return size_; }
  /// What messages call this span: usually the path of a file.
  virtual const std::string& label() const { return label_; }

  /// Copies bytes out.
  virtual void read(std::uint64_t offset, MutableBytes out) const = 0;
  /// Shows bytes to `visitor`, in place if they exist anywhere. They are gone when it returns.
  virtual void visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const;
  /// Whether all the bytes are in memory already, so that any amount can be visited at no cost.
  virtual bool in_memory() const { return false; }
  /// Whether each read may wait for a server, so that small scattered ones are to be avoided.
  virtual bool is_remote() const { return false; }
  /// Announces a read, so that a remote span can fetch the bytes ahead of it.
  virtual void will_read(std::uint64_t /*offset*/, std::uint64_t /*size*/) const {}
  virtual Exposed expose() const { return {}; }
  /// The outermost span and the offset in it: equal origins mean the same bytes.
  virtual std::pair<const void*, std::uint64_t> origin() const { return {this, 0}; }
  /// Adds the stored checksums that cover these bytes.
  virtual void find_checksums(std::vector<const CrcSpan*>& /*found*/) const {}

 private:
  std::string label_;
  std::uint64_t size_;
};

/// A part of another span.
class SliceSpan : public Span {
 public:
  SliceSpan(SpanPtr parent, std::uint64_t offset, std::uint64_t size);

  const std::string& label() const override { return parent_->label(); }
  void read(std::uint64_t offset, MutableBytes out) const override { parent_->read(offset_ + offset, out); }
  void visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const override {
    parent_->visit(offset_ + offset, size, visitor);
  }
  bool in_memory() const override { return parent_->in_memory(); }
  bool is_remote() const override { return parent_->is_remote(); }
  void will_read(std::uint64_t offset, std::uint64_t size) const override {
    parent_->will_read(offset_ + offset, size);
  }
  Exposed expose() const override;
  std::pair<const void*, std::uint64_t> origin() const override;
  void find_checksums(std::vector<const CrcSpan*>& found) const override { parent_->find_checksums(found); }

 private:
  SpanPtr parent_;
  std::uint64_t offset_;
};

inline SpanPtr slice(SpanPtr parent, std::uint64_t offset, std::uint64_t size) {
  return std::make_shared<SliceSpan>(std::move(parent), offset, size);
}

SpanPtr borrow_memory(Exposed memory, std::uint64_t size, std::string label = "memory");
SpanPtr copy_memory(Bytes bytes, std::string label = "memory");
/// A span with a size and no content; reading it fails with `reason`.
SpanPtr absent_span(std::uint64_t size, std::string reason);

/// "line N" for an offset in a text, found by counting. For messages only.
std::string describe_line(const Span& text, std::uint64_t offset);

}  // namespace tf
