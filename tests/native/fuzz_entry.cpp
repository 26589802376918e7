#include "fuzz_targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  tf::fuzz::PARSER(tf::copy_memory(std::as_bytes(std::span(data, size))));
  return 0;
} catch (const tf::Error&) {
  return 0;
}
