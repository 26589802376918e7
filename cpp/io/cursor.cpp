#include "io/cursor.hpp"

#include <algorithm>

#include "base/integer.hpp"
#include "base/parallel.hpp"

namespace tf {
namespace {

constexpr std::size_t kReadAhead = 8 * KiB;
constexpr std::size_t kLongestWord = 4 * KiB;

}  // namespace

Cursor::Cursor(SpanPtr source, std::uint64_t offset) : source_(std::move(source)) { seek(offset); }

void Cursor::seek(std::uint64_t offset) {
  if (offset > source_->size()) {
    fail("offset ", offset, " lies past the end of the data (", source_->size(),
         " bytes); the file may be cut off");
  }
  offset_ = offset;
}

void Cursor::need(std::uint64_t count) const {
  if (count > remaining())
    fail(count, " bytes are due but only ", remaining(), " are left; the file may be cut off");
}

void Cursor::skip(std::uint64_t count) {
  need(count);
  offset_ += count;
}

void Cursor::refill(std::size_t count) {
  if (offset_ >= window_start_ && window_start_ + window_.size() == source_->size()) return;
  poll_interrupt();
  std::string window(std::min<std::uint64_t>(std::max(count, kReadAhead), remaining()), '\0');
  source_->read(offset_, std::as_writable_bytes(std::span(window)));
  window_ = std::move(window);
  window_start_ = offset_;
}

bool Cursor::accept(std::string_view text) {
  if (lookahead(text.size()) != text) return false;
  offset_ += text.size();
  return true;
}

std::string_view Cursor::take(std::uint64_t count) {
  need(count);
  if (count > header_limit_.value())
    header_limit_.check(count, join(place(), ": a field of ", count, " bytes"));
  const std::string_view taken = lookahead(count);
  offset_ += count;
  return taken;
}

SpanPtr Cursor::span(std::uint64_t count) {
  skip(count);
  return slice(source_, offset_ - count, count);
}

std::uint64_t Cursor::require(std::int64_t count, std::size_t item_size) const {
  if (count < 0) fail("a count is negative (", count, ")");
  if (static_cast<std::uint64_t>(count) > remaining() / item_size) {
    fail(count, " items of ", item_size, " bytes are due but only ", remaining(),
         " bytes are left; the file may be cut off");
  }
  return count * item_size;
}

std::string Cursor::word(std::string_view also) {
  const std::string_view ahead = lookahead(kLongestWord);
  const auto ends = [&](char byte) { return is_space(byte) || also.find(byte) != std::string_view::npos; };
  const std::size_t length = std::ranges::find_if(ahead, ends) - ahead.begin();
  if (length == kLongestWord) fail("expected a word but found ", quote(ahead));
  offset_ += length;
  return std::string(ahead.substr(0, length));
}

std::uint64_t Cursor::line_length() {
  const std::uint64_t start = offset_;
  std::size_t found = std::string_view::npos;
  for (std::size_t step = 128; found == std::string_view::npos; step = std::min(2 * step, 256 * KiB)) {
    if (at_end()) fail("the data ends in the middle of a line; the file may be cut off");
    const std::string_view ahead = lookahead(step);
    found = ahead.find('\n');
    offset_ += std::min(found, ahead.size());
  }
  return std::exchange(offset_, start) - start;
}

std::string Cursor::line() {
  std::string text(take(line_length()));
  ++offset_;
  return text;
}

void Cursor::skip_space() {
  while (is_space(peek())) ++offset_;
}

std::int64_t Cursor::decimal(std::string_view also) {
  skip_space();
  if (at_end()) fail("an integer is due but the data ends; the file may be cut off");
  const std::uint64_t start = offset_;
  const std::string text = word(also);
  const auto value = parse_integer<std::int64_t>(text);
  if (!value) {
    offset_ = start;
    fail("expected an integer but found ", quote(text.empty() ? lookahead(1) : text));
  }
  return *value;
}

std::string Cursor::place() const {
  if (text_) return join(source_->label(), ", ", describe_line(*source_, offset_), " (offset ", offset_, ")");
  return join(source_->label(), ", offset ", offset_);
}

std::string quote(std::string_view text) {
  constexpr std::size_t kShown = 48;
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string shown = "'";
  for (const unsigned char byte : text.substr(0, kShown)) {
    if (byte >= ' ' && byte <= '~') {
      shown += static_cast<char>(byte);
    } else {
      shown += {'\\', 'x', kHex[byte >> 4], kHex[byte & 15]};
    }
  }
  return shown + (text.size() > kShown ? "...'" : "'");
}

}  // namespace tf
