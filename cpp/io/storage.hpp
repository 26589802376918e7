#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.hpp"

namespace tf {

class Storage;
class CrcStorage;
using StoragePtr = std::shared_ptr<const Storage>;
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
class Storage {
 public:
  Storage(std::string label, std::uint64_t size) : label_(std::move(label)), size_(size) {}
  virtual ~Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::uint64_t size() const { return size_; }
  /// What messages call this storage: usually the path of a file.
  virtual const std::string& label() const { return label_; }

  /// Copies bytes out.
  virtual void read(std::uint64_t offset, MutableBytes out) const = 0;
  /// Shows bytes to `visitor`, in place if they exist anywhere. They are gone when it returns.
  virtual void visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const;
  /// Whether all the bytes are in memory already, so that any amount can be visited at no cost.
  virtual bool in_memory() const { return false; }
  virtual Exposed expose() const { return {}; }
  /// The outermost storage and the offset in it: equal origins mean the same bytes.
  virtual std::pair<const void*, std::uint64_t> origin() const { return {this, 0}; }
  /// Adds the stored checksums that cover these bytes.
  virtual void find_checksums(std::vector<const CrcStorage*>& /*found*/) const {}

 private:
  std::string label_;
  std::uint64_t size_;
};

/// A span of another storage.
class SliceStorage : public Storage {
 public:
  SliceStorage(StoragePtr parent, std::uint64_t offset, std::uint64_t size);

  const std::string& label() const override { return parent_->label(); }
  void read(std::uint64_t offset, MutableBytes out) const override { parent_->read(offset_ + offset, out); }
  void visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const override {
    parent_->visit(offset_ + offset, size, visitor);
  }
  bool in_memory() const override { return parent_->in_memory(); }
  Exposed expose() const override;
  std::pair<const void*, std::uint64_t> origin() const override;
  void find_checksums(std::vector<const CrcStorage*>& found) const override {
    parent_->find_checksums(found);
  }

 private:
  StoragePtr parent_;
  std::uint64_t offset_;
};

inline StoragePtr slice(StoragePtr parent, std::uint64_t offset, std::uint64_t size) {
  return std::make_shared<SliceStorage>(std::move(parent), offset, size);
}

StoragePtr borrow_memory(Exposed memory, std::uint64_t size, std::string label = "memory");
StoragePtr copy_memory(Bytes bytes, std::string label = "memory");
/// A storage with a size and no content; reading it fails with `reason`.
StoragePtr absent_storage(std::uint64_t size, std::string reason);

/// "line N" for an offset in a text, found by counting. For messages only.
std::string describe_line(const Storage& text, std::uint64_t offset);

}  // namespace tf
