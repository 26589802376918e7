#pragma once

// The structures of the DLPack exchange protocol, as its specification lays them out.

#include <cstdint>

namespace tf::dlpack {

inline constexpr std::int32_t kCpu = 1;

struct Description {
  void* data;
  std::int32_t device_type;
  std::int32_t device_number;
  std::int32_t rank;
  std::uint8_t type_code;
  std::uint8_t type_bits;
  std::uint16_t type_lanes;
  std::int64_t* shape;
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char* kCapsule = "dltensor";
  Description description;
  void* context;
  void (*release)(Legacy*);
};

struct Versioned {
  static constexpr const char* kCapsule = "dltensor_versioned";
  std::uint32_t major = 1;
  std::uint32_t minor = 1;
  void* context = nullptr;
  void (*release)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  Description description = {};
};

}  // namespace tf::dlpack
