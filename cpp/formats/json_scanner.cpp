#include "formats/json_scanner.hpp"

#include "io/cursor.hpp"
#include "kernels/decimal.hpp"

namespace tf {
namespace {

constexpr int kMostDepth = 128;

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

}  // namespace

char JsonScanner::peek() {
  for (; at_ < text_.size(); ++at_) {
    const char byte = text_[at_];
    if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t') return byte;
  }
  return '\0';
}

bool JsonScanner::accept(char byte) {
  if (peek() != byte) return false;
  ++at_;
  return true;
}

void JsonScanner::expect(char byte) {
  if (!accept(byte)) fail(quote({&byte, 1}));
}

void JsonScanner::expect_end() {
  peek();
  if (at_ != text_.size()) fail("the end");
}

bool JsonScanner::open(char opening, char closing) {
  expect(opening);
  return !accept(closing);
}

bool JsonScanner::next(char closing) {
  if (accept(',')) return true;
  expect(closing);
  return false;
}

std::string_view JsonScanner::string() {
  expect('"');
  const std::size_t start = at_ - 1;
  for (; at_ < text_.size() && static_cast<unsigned char>(text_[at_]) >= ' '; ++at_) {
    if (text_[at_] == '"') return text_.substr(start, ++at_ - start);
    if (text_[at_] == '\\' && at_ + 1 < text_.size()) ++at_;
  }
  fail("a closing quote");
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded.
std::string_view JsonScanner::value() {
  const char first = peek();
  const std::size_t start = at_;
  if (++depth_ > kMostDepth) fail("less nesting");
  if (first == '"') {
    string();
  } else if (first == '{') {
    for_each_member([](std::string_view /*key*/, std::string_view /*value*/) {});
  } else if (first == '[') {
    for_each_item([](std::string_view /*item*/) {});
  } else {
    skip_scalar();
  }
  --depth_;
  return text_.substr(start, at_ - start);
}

void JsonScanner::skip_scalar() {
  std::size_t end = at_;
  while (end < text_.size() && is_digit(text_[end])) ++end;
  const std::size_t digits_end = end;
  while (end < text_.size() && text_[end] != ',' && text_[end] != ']' && text_[end] != '}' &&
         text_[end] > ' ')
    ++end;
  const std::string_view word = text_.substr(at_, end - at_);
  const bool is_integer = end == digits_end && !word.empty();
  if (!is_integer && word != "null" && word != "true" && word != "false" && !parse_number<double>(word))
    fail("a value");
  at_ = end;
}

void JsonScanner::fail(std::string_view expected) const {
  fail_input("the header is invalid JSON: expected ", expected, " at byte ", at_, " but found ",
             at_ < text_.size() ? quote(text_.substr(at_)) : "its end");
}

void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  constexpr std::string_view kHex = "0123456789abcdef";
  json += '"';
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    if (code >= ' ' && byte != '"' && byte != '\\') {
      json += byte;
    } else if (const std::size_t index = kEscaped.find(byte); index != std::string_view::npos) {
      json += {'\\', kLetters[index]};
    } else {
      json += {'\\', 'u', '0', '0', kHex[code >> 4], kHex[code & 15]};
    }
  }
  json += '"';
}

}  // namespace tf
