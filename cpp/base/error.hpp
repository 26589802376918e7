#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace tf {

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

/// Every failure that the core reports. The kind says whose fault it is, and so the exit status.
class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t { usage, input, limit, system };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

template <class... Parts>
[[noreturn]] void fail_usage(const Parts&... parts) {
  throw Error(Error::Kind::usage, join(parts...));
}

template <class... Parts>
[[noreturn]] void fail_input(const Parts&... parts) {
  throw Error(Error::Kind::input, join(parts...));
}

template <class... Parts>
[[noreturn]] void fail_system(int code, const Parts&... parts) {
  throw Error(Error::Kind::system, join(parts..., ": ", std::generic_category().message(code)));
}

}  // namespace tf
