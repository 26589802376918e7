#include "engine/engine.hpp"

#include <filesystem>
#include <optional>

#include "bindings.hpp"
#include "cuda/device.hpp"
#include "engine/reduce.hpp"

namespace tf::python {
namespace {

/// A plan, the descriptor and the label of its file, and whether that will be flushed.
using OpenFile = std::tuple<const Plan*, int, py::str, bool>;

std::uint64_t write(const std::vector<OpenFile>& files, std::optional<int> gpu, const py::object& progress) {
  std::deque<Output> outputs;
  std::vector<PlannedFile> planned;
  planned.reserve(files.size());
  for (const auto& [plan, descriptor, label, flushed] : files) {
    planned.push_back({plan, &outputs.emplace_back(descriptor, printable(label), flushed)});
  }
  RunOptions options;
  if (gpu) {
    options.compute = [device = *gpu](const View& box, const Visitor& visitor) {
      cuda::visit_values(box, device, visitor);
    };
  }
  if (!progress.is_none()) {
    options.progress = [&progress](std::uint64_t done) {
      const py::gil_scoped_acquire gil;
      progress(done);
    };
  }
  const py::gil_scoped_release release;
  return write_plans(planned, options);
}

void stream(const View& tensor, const py::function& consume) {
  const py::gil_scoped_release release;
  stream_values(tensor, [&consume](Bytes piece) {
    const py::gil_scoped_acquire gil;
    consume(py::memoryview::from_memory(piece.data(), std::ssize(piece)));
  });
}

void materialize_into(const View& tensor, const py::buffer& target) {
  const py::buffer_info buffer = target.request(true);
  if (PyBuffer_IsContiguous(buffer.view(), 'C') == 0 || buffer.view()->len != tensor.size()) {
    fail_usage("the target must be a contiguous buffer of ", tensor.size(), " bytes");
  }
  const py::gil_scoped_release release;
  materialize(tensor, static_cast<std::byte*>(buffer.ptr));
}

}  // namespace

void bind_engine(py::module_& module) {
  py::class_<Plan>(module, "Plan")
      .def(py::init())
      .def_property_readonly("size", &Plan::size)
      .def("add_bytes", [](Plan& plan, const py::bytes& bytes) { plan.add_bytes(bytes); })
      .def("add_tensor", [](Plan& plan, const View& tensor,
                            const py::str& name) { plan.add_tensor(tensor, printable(name)); })
      .def("add_text",
           [](Plan& plan, const View& tensor, const py::str& name, std::int64_t row_length,
              const std::string& row_end, const std::string& last_row_end) {
             plan.add_text(tensor, printable(name), {row_length, row_end, last_row_end});
           })
      .def("new_checksum", &Plan::new_checksum)
      .def("cover",
           [](Plan& plan, std::optional<std::size_t> checksum) {
             plan.cover(checksum.value_or(Plan::kNoChecksum));
           })
      .def("add_checksum", &Plan::add_checksum);
  module.def("write_plans", write, py::arg("files"), py::arg("gpu") = py::none(),
             py::arg("progress") = py::none());

  py::class_<Statistics>(module, "Statistics")
      .def_readonly("finite", &Statistics::finite)
      .def_readonly("nan", &Statistics::nan)
      .def_readonly("infinite", &Statistics::infinite)
      .def_readonly("min", &Statistics::min)
      .def_readonly("max", &Statistics::max)
      .def_readonly("mean", &Statistics::mean)
      .def_readonly("squared_deviation", &Statistics::squared_deviation);
  py::class_<Difference>(module, "Difference")
      .def_readonly("count", &Difference::count)
      .def_readonly("first", &Difference::first)
      .def_readonly("max_absolute", &Difference::max_absolute)
      .def_readonly("max_relative", &Difference::max_relative);

  module.def("statistics", statistics, WithoutGil());
  module.def(
      "compare",
      [](const View& a, const View& b, double atol, double rtol) { return compare(a, b, {atol, rtol}); },
      py::arg("a"), py::arg("b"), py::arg("atol") = 0.0, py::arg("rtol") = 0.0, WithoutGil());
  module.def("stream", stream);
  module.def("materialize", materialize_into);
  module.def("exchange_paths",
             [](const py::bytes& first, const py::bytes& second) { return exchange_paths(first, second); });
  // Importing shutil for this would add 3% to a small conversion.
  module.def("remove_tree", [](const py::bytes& path) {
    const std::filesystem::path tree = std::string(path);
    const py::gil_scoped_release release;
    std::error_code ignored;
    std::filesystem::remove_all(tree, ignored);
  });
}

}  // namespace tf::python
