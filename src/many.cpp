// What is asked of every tensor of a checkpoint, answered in one call: a model can have 100,000 of them.

#include "engine/many.hpp"

#include <limits>
#include <map>

#include "bindings.hpp"

namespace tf::python {
namespace {

/// Null for each item that is not a view. The list keeps the others alive.
std::vector<const View*> views_in(const py::list& items) {
  const py::handle view_type = py::type::handle_of<View>();
  std::vector<const View*> views;
  views.reserve(items.size());
  for (const py::handle item : items)
    views.push_back(py::type::handle_of(item).is(view_type) ? &item.cast<const View&>() : nullptr);
  return views;
}

std::int64_t total_size(const py::list& items) {
  std::int64_t total = 0;
  for (const View* view : views_in(items)) {
    if (view != nullptr && __builtin_add_overflow(total, view->size(), &total))
      return std::numeric_limits<std::int64_t>::max();
  }
  return total;
}

/// Equal pairs are one object, so the list takes next to no memory.
py::list dtypes_and_shapes(const py::list& items) {
  std::map<DType, std::map<Shape, py::object>> made;
  py::list pairs;
  for (const View* view : views_in(items)) {
    if (view == nullptr) {
      pairs.append(py::none());
      continue;
    }
    py::object& pair = made[view->dtype()][view->shape()];
    if (!pair) pair = py::make_tuple(view->dtype()->name, py::tuple(py::cast(view->shape())));
    pairs.append(pair);
  }
  return pairs;
}

}  // namespace

void bind_many(py::module_& module) {
  module.def("total_size", total_size);
  module.def("dtypes_and_shapes", dtypes_and_shapes);
  module.def("perhaps_tied", [](const py::list& items) { return perhaps_tied(views_in(items)); });
  module.def("perhaps_different", [](const py::list& first, const py::list& second) {
    const std::vector<const View*> a = views_in(first);
    const std::vector<const View*> b = views_in(second);
    const py::gil_scoped_release release;
    return perhaps_different(a, b);
  });
}

}  // namespace tf::python
