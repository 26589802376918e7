#include <array>
#include <exception>

#include "base/cpu_quota.hpp"
#include "base/limits.hpp"
#include "base/parallel.hpp"
#include "bindings.hpp"
#include "cuda.hpp"

namespace {

void translate_error(std::exception_ptr failure) {
  constexpr std::array kClasses = {"UsageError", "InputError", "LimitError", "ResourceError"};
  try {
    std::rethrow_exception(std::move(failure));
  } catch (const tf::Error& error) {
    const py::object type =
        py::module_::import("tensorferry.errors").attr(kClasses.at(static_cast<std::size_t>(error.kind())));
    py::set_error(type, tf::python::decode(error.what()));
  }
}

void check_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  using namespace tf;
  py::register_local_exception_translator(translate_error);
  set_interrupt_check(check_signals);

  module.attr("version") = TENSORFERRY_VERSION;
  module.def("simd", [] { return kernels().name; });
  module.def("cpu_quota", cpu_quota, py::arg("root") = "");
  module.def("thread_count", thread_count);
  module.def("set_thread_count", set_thread_count);
  py::class_<Limit>(module, "Limit")
      .def(py::init(&Limit::named))
      .def_property_readonly("value", &Limit::value)
      .def("check", [](const Limit& limit, double amount, const py::str& subject) {
        if (amount > static_cast<double>(limit.value()))
          limit.check(limit.value() + 1, python::printable(subject));
      });

  python::bind_span(module);
  python::bind_view(module);
  python::bind_array(module);
  python::bind_engine(module);
  python::bind_cuda(module);
  python::bind_formats(module);
  python::bind_computed(module);
  python::bind_many(module);
  python::bind_zip(module);
  python::bind_pickle(module);
  python::bind_safetensors(module);
  python::bind_serialized(module);
}
