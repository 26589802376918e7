#include "io/span.hpp"

#include <algorithm>

#include "base/buffer.hpp"

namespace tf {
namespace {

class MemorySpan final : public Span {
 public:
  MemorySpan(Exposed memory, std::uint64_t size, std::string label)
      : Span(std::move(label), size), memory_(std::move(memory)) {}

  void read(std::uint64_t offset, MutableBytes out) const override {
    std::copy_n(memory_.data + offset, out.size(), out.data());
  }
  void visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const override {
    visitor({memory_.data + offset, size});
  }
  bool in_memory() const override { return true; }
  Exposed expose() const override { return memory_; }
  std::pair<const void*, std::uint64_t> origin() const override {
    return {nullptr, reinterpret_cast<std::uintptr_t>(memory_.data)};
  }

 private:
  Exposed memory_;
};

class AbsentSpan final : public Span {
 public:
  using Span::Span;
  void read(std::uint64_t /*offset*/, MutableBytes /*out*/) const override { fail_input(label()); }
};

}  // namespace

void Span::visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const {
  const Scratch scratch(size);
  read(offset, scratch.bytes());
  visitor(scratch.bytes());
}

SliceSpan::SliceSpan(SpanPtr parent, std::uint64_t offset, std::uint64_t size)
    : Span({}, size), parent_(std::move(parent)), offset_(offset) {
  if (offset > parent_->size() || size > parent_->size() - offset) {
    fail_input(parent_->label(), ": ", size, " bytes are due at offset ", offset, ", but the data ends at ",
               parent_->size(), "; the file may be cut off");
  }
}

Exposed SliceSpan::expose() const {
  Exposed memory = parent_->expose();
  if (memory.data != nullptr) memory.data += offset_;
  return memory;
}

std::pair<const void*, std::uint64_t> SliceSpan::origin() const {
  const auto [root, offset] = parent_->origin();
  return {root, offset + offset_};
}

SpanPtr borrow_memory(Exposed memory, std::uint64_t size, std::string label) {
  return std::make_shared<MemorySpan>(std::move(memory), size, std::move(label));
}

SpanPtr copy_memory(Bytes bytes, std::string label) {
  const auto buffer = std::make_shared<Buffer>(bytes.size());
  std::ranges::copy(bytes, buffer->data());
  return borrow_memory({.owner = buffer, .data = buffer->data()}, bytes.size(), std::move(label));
}

SpanPtr absent_span(std::uint64_t size, std::string reason) {
  return std::make_shared<AbsentSpan>(std::move(reason), size);
}

std::string describe_line(const Span& text, std::uint64_t offset) {
  std::uint64_t line = 1;
  for (std::uint64_t at = 0; at < offset; at += kWindow) {
    text.visit(at, std::min<std::uint64_t>(kWindow, offset - at),
               [&](Bytes bytes) { line += std::ranges::count(as_text(bytes), '\n'); });
  }
  return join("line ", line);
}

}  // namespace tf
