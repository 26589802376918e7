#pragma once

#include <cstdlib>
#include <string>

namespace tf {

/// An environment variable's value; empty if it is not set.
inline std::string environment(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): the core never sets one
  return value != nullptr ? value : "";
}

}  // namespace tf
