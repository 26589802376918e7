// Values on their way to and from a GPU.

#include "cuda.hpp"

#include <bit>

#include "cuda/device.hpp"

namespace tf::python {
namespace {

/// Memory on a GPU. A Python function copies pieces of it to the host, so this needs no CUDA build.
class DeviceSpan final : public Span {
 public:
  DeviceSpan(const py::function& fill, std::uintptr_t address, std::uint64_t size)
      : Span("GPU memory", size), fill_(keep(fill)), address_(address) {}

  void read(std::uint64_t offset, MutableBytes out) const override {
    if (out.empty()) return;
    const py::gil_scoped_acquire gil;
    const py::handle fill = fill_.get();
    fill(offset, py::memoryview::from_memory(static_cast<void*>(out.data()), std::ssize(out)));
  }
  /// CUDA gives the host and all GPUs one address space, so equal addresses mean the same bytes.
  std::pair<const void*, std::uint64_t> origin() const override { return {nullptr, address_}; }

 private:
  std::shared_ptr<PyObject> fill_;
  std::uintptr_t address_;
};

}  // namespace

void bind_cuda(py::module_& module) {
  module.def("cuda_built", cuda::built);
  module.def("cuda_devices", [] { return cuda::devices().count; });
  module.def("cuda_problem", [] { return cuda::devices().problem; });
  module.def("require_cuda", cuda::require, py::arg("device") = 0);
  module.def(
      "upload",
      [](const View& tensor, int device, std::uintptr_t address) {
        cuda::require(device);
        cuda::upload(tensor, device, std::bit_cast<void*>(address));
      },
      WithoutGil());
  module.def("device_span",
             [](const py::function& fill, std::uintptr_t address, std::uint64_t size) -> SpanPtr {
               return std::make_shared<DeviceSpan>(fill, address, size);
             });
}

}  // namespace tf::python
