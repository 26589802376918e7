#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "tensor/view.hpp"

namespace tf {

/// How a tensor is printed: values separated by spaces, and one of two strings after each row.
struct TextStyle {
  std::int64_t row_length;
  std::string row_end;
  std::string last_row_end;
};

/// The layout of one output file, made before any weight is read. A writer's whole job is to make one.
class Plan {
 public:
  static constexpr std::size_t kNoChecksum = -1;

  struct Values {
    View tensor;
    std::string name;
    std::unique_ptr<TextStyle> text;  // null for raw bytes
  };
  /// Literal bytes, or else a tensor's values.
  struct Item {
    std::string literal;
    std::unique_ptr<Values> values;
    std::uint64_t offset;  // meaningful up to the first text
    std::size_t checksum;

    /// The size as raw bytes, which is also the measure of progress.
    std::uint64_t size() const { return values ? values->tensor.size() : literal.size(); }
  };
  struct Checksum {
    std::uint64_t end = 0;
    std::vector<std::uint64_t> stored_at;
  };

  Plan() = default;
  Plan(Plan&&) = default;  // NOLINT(performance-noexcept-move-constructor): moving a deque allocates
  Plan& operator=(Plan&&) = default;

  void add_bytes(std::string_view bytes);
  void add_tensor(const View& tensor, std::string name);
  void add_text(const View& tensor, std::string name, TextStyle style);

  /// Makes a CRC-32, which can be stored before or after the items that it covers.
  std::size_t new_checksum();
  /// Puts the items added from now on under `checksum`, or under none.
  void cover(std::size_t checksum);
  /// Adds four bytes that will hold `checksum`.
  void add_checksum(std::size_t checksum);

  const std::deque<Item>& items() const { return items_; }
  const std::vector<Checksum>& checksums() const { return checksums_; }
  /// With text, the true size is known only once it is written.
  bool has_text() const { return has_text_; }
  std::uint64_t size() const { return size_; }

 private:
  void add_values(Values values);
  void grow(std::uint64_t size);

  std::deque<Item> items_;
  std::vector<Checksum> checksums_;
  std::size_t covering_ = kNoChecksum;
  std::uint64_t size_ = 0;
  bool has_text_ = false;
};

}  // namespace tf
