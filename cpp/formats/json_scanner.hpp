#pragma once

#include <string>
#include <string_view>

namespace tf {

/// Walks JSON text without building anything: keys and values are handed out as the text that spells them.
/// It is for headers with an entry per tensor. Any other JSON is read by Python's own parser.
class JsonScanner {
 public:
  explicit JsonScanner(std::string_view text) : text_(text) {}

  /// Reads an object, and calls `visit(key, value)` for each member.
  template <class Visit>
  void for_each_member(const Visit& visit) {
    for (bool more = open('{', '}'); more; more = next('}')) {
      const std::string_view key = string();
      expect(':');
      visit(key, value());
    }
  }

  /// Reads an array, and calls `visit(item)` for each item.
  template <class Visit>
  void for_each_item(const Visit& visit) {
    for (bool more = open('[', ']'); more; more = next(']')) visit(value());
  }

  /// Fails unless only white space is left.
  void expect_end();

 private:
  /// Skips white space and returns the next byte, or 0 at the end.
  char peek();
  bool accept(char byte);
  void expect(char byte);
  /// Enters a container, and tells whether it has an item.
  bool open(char opening, char closing);
  /// Passes the comma after an item, or leaves the container.
  bool next(char closing);
  std::string_view string();
  std::string_view value();
  void skip_scalar();
  [[noreturn]] void fail(std::string_view expected) const;

  std::string_view text_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

/// Appends UTF-8 text as a JSON string, escaping only what must be escaped.
void append_json_string(std::string& json, std::string_view text);

}  // namespace tf
