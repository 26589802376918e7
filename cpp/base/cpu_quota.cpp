#include "base/cpu_quota.hpp"

#include <algorithm>
#include <fstream>

#include "base/bytes.hpp"

namespace tf {
namespace {

std::optional<unsigned> quota_of_group(const std::string& folder, bool is_version_2) {
  std::int64_t time = 0;  // no quota is spelled "max" in version 2, and -1 in version 1
  std::int64_t period = 0;
  if (is_version_2) {
    std::ifstream(folder + "/cpu.max") >> time >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? std::optional<unsigned>(ceil_div(time, period)) : std::nullopt;
}

}  // namespace

std::optional<unsigned> cpu_quota(const std::string& root) {
  std::optional<unsigned> least;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "number:controllers:path". Version 2 names no controllers.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && join(',', controllers, ',').find(",cpu,") == std::string::npos) continue;
    // Every ancestor's quota holds too, and a container may see its own group as the top one.
    for (std::size_t end = path.size(); end != std::string::npos;
         end = end == 0 ? std::string::npos : path.rfind('/', end - 1)) {
      const std::string folder =
          join(root, "/sys/fs/cgroup", is_version_2 ? "" : "/cpu", path.substr(0, end));
      if (const auto quota = quota_of_group(folder, is_version_2))
        least = std::min(*quota, least.value_or(*quota));
    }
  }
  return least;
}

}  // namespace tf
