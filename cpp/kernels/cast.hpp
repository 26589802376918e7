#pragma once

#include "kernels/floats.hpp"
#include "kernels/kernels.hpp"

namespace tf::portable {

template <class From, class To>
CastLoss cast(const std::byte* from, std::byte* to, std::size_t count) {
  CastLoss loss;
  for (std::size_t i = 0; i < count; ++i) {
    const auto before = load<typename From::Bits>(from + i * sizeof(typename From::Bits));
    const auto after = convert<From, To>(before);
    store(to + i * sizeof after, after);
    loss.overflowed += overflowed<From, To>(before, after);
    loss.zeroed += zeroed<From, To>(before, after);
  }
  return loss;
}

}  // namespace tf::portable
