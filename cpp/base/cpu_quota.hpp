#pragma once

#include <optional>
#include <string>

namespace tf {

/// How many cores' worth of time this process's control groups allow it, rounded up, if any sets a quota.
/// `root` goes before the paths of /proc and /sys.
std::optional<unsigned> cpu_quota(const std::string& root = "");

}  // namespace tf
