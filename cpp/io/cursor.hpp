#pragma once

#include <optional>
#include <string>

#include "base/limits.hpp"
#include "io/span.hpp"

namespace tf {

/// The one way that parsers read: every access is bounds-checked, and failures name the file and place.
class Cursor {
 public:
  static constexpr int kEnd = -1;

  explicit Cursor(SpanPtr source, std::uint64_t offset = 0);

  const SpanPtr& source() const { return source_; }
  std::uint64_t offset() const { return offset_; }
  std::uint64_t remaining() const { return source_->size() - offset_; }
  bool at_end() const { return remaining() == 0; }
  void seek(std::uint64_t offset);
  void skip(std::uint64_t count);

  /// The next `count` bytes, or fewer at the end. Valid until the next read.
  std::string_view lookahead(std::size_t count) {
    if (offset_ < window_start_ || offset_ - window_start_ + count > window_.size()) refill(count);
    return std::string_view(window_).substr(offset_ - window_start_, count);
  }
  int peek() {
    const std::string_view next = lookahead(1);
    return next.empty() ? kEnd : static_cast<unsigned char>(next[0]);
  }
  /// Skips `text` if it comes next.
  bool accept(std::string_view text);

  std::string_view take(std::uint64_t count);
  template <class T>
  T read() {
    // Parsers spend most of their time here, so what is in the window already is taken without a call.
    if (offset_ >= window_start_ && offset_ - window_start_ + sizeof(T) <= window_.size())
      return load<T>(&window_[std::exchange(offset_, offset_ + sizeof(T)) - window_start_]);
    return load<T>(take(sizeof(T)).data());
  }
  /// The next `count` bytes as a span, unread.
  SpanPtr span(std::uint64_t count);
  /// The size of `count` items, after checking that so many are left.
  std::uint64_t require(std::int64_t count, std::size_t item_size) const;

  /// Takes up to the next white space, or any of `also`.
  std::string word(std::string_view also = {});
  /// Takes through the next newline and returns what came before it.
  std::string line();
  std::uint64_t line_length();
  void skip_space();
  /// Takes a decimal integer, as a word.
  std::int64_t decimal(std::string_view also = {});

  /// Makes messages give line numbers as well as offsets.
  void set_text(bool text) { text_ = text; }
  bool is_text() const { return text_; }
  std::string place() const;
  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    fail_input(place(), ": ", parts...);
  }

 private:
  void refill(std::size_t count);
  void need(std::uint64_t count) const;

  SpanPtr source_;
  std::uint64_t offset_ = 0;
  std::string window_;
  std::uint64_t window_start_ = 0;
  bool text_ = false;
  Limit header_limit_ = Limit::named("header");
};

inline bool is_space(int byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

/// File content made fit for a message: quoted, shortened, and with unprintable bytes escaped.
std::string quote(std::string_view text);

}  // namespace tf
