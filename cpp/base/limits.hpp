#pragma once

#include <cstdint>
#include <string_view>

namespace tf {

/// A bound on what an untrusted file may ask for. An environment variable overrides the default.
class Limit {
 public:
  static Limit named(std::string_view name);

  std::uint64_t value() const { return value_; }
  void check(std::uint64_t amount, std::string_view subject) const {
    if (amount > value_) refuse(subject);
  }

 private:
  Limit(const char* variable, const char* meaning, std::uint64_t fallback);
  [[noreturn]] void refuse(std::string_view subject) const;

  const char* variable_;
  const char* meaning_;
  std::uint64_t value_;
};

}  // namespace tf
