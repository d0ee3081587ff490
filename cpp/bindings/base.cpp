#include "base/orphan.h"
#include "bindings/bindings.h"

namespace pgcore {
namespace {

template <class T>
size_t size_of(const StateArray<T>& array) {
  return std::accumulate(array.shape.begin(), array.shape.end(), size_t{1}, std::multiplies{});
}

// combine(array, maxima) sums an array in place across processes, or takes its maxima.
AllReduce all_reduce(const py::object& combine) {
  if (combine.is_none()) return {};
  const auto through_python = [&](bool maxima) {
    return [combine, maxima]<class T>(std::span<T> values) {
      NativeCall::in_python([&] {
        const py::array_t<T> copy(static_cast<py::ssize_t>(values.size()), values.data());
        call_python(combine, copy, maxima);
        std::copy_n(copy.data(), values.size(), values.data());
      });
    };
  };
  return {through_python(false), through_python(false), through_python(true)};
}

}  // namespace

py::dict read_state(const StateList& state, Context* context, const Env* env) {
  py::dict arrays;
  std::vector<std::function<void()>> copies;
  for (const auto& entry : state.entries()) {
    std::visit(
        [&]<class T>(const StateArray<T>& from) {
          py::array_t<T> to(from.shape);
          arrays[py::str(from.name)] = to;
          copies.emplace_back([&from, data = to.mutable_data(), size = size_of(from)] {
            for (size_t i = 0; i < size; ++i) data[i] = from.element(i);
          });
        },
        entry);
  }
  const NativeCall call(context, env);
  for (const auto& copy : copies) copy();
  return arrays;
}

// Arrays that the dictionary leaves out stay as they are. Nothing changes unless all fit.
void write_state(const StateList& state, const py::dict& arrays, Context* context, const Env* env,
                 const std::function<void()>& afterwards) {
  std::vector<py::array> held;
  std::vector<std::function<void()>> copies;
  for (const auto& entry : state.entries()) {
    std::visit(
        [&]<class T>(const StateArray<T>& to) {
          if (!arrays.contains(to.name)) return;
          const auto from = arrays[py::str(to.name)].template cast<Array<T>>();
          if (!std::ranges::equal(to.shape, std::span(from.shape(), from.shape() + from.ndim()),
                                  [](size_t a, py::ssize_t b) { return std::cmp_equal(a, b); })) {
            throw std::invalid_argument("the array " + to.name + " has the wrong shape");
          }
          held.push_back(from);
          copies.emplace_back([&to, data = from.data(), size = size_of(to)] {
            for (size_t i = 0; i < size; ++i) to.element(i) = data[i];
          });
        },
        entry);
  }
  require(copies.size() == arrays.size(), "the state has an array with an unknown name");
  const NativeCall call(context, env);
  for (const auto& copy : copies) copy();
  afterwards();
}

void bind_base(py::module_& module) {
  using namespace pybind11::literals;
  py::register_exception<NumericalError>(module, "NumericalError", PyExc_FloatingPointError);
  py::register_exception<TooLarge>(module, "TooLarge", PyExc_MemoryError);
  py::register_exception<NoThreads>(module, "NoThreads", PyExc_OSError);
  ThreadPool::check_interrupt = [] {
    NativeCall::in_python([] {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    });
  };

  module.def("end_with_parent", &end_with_parent);
  module.def("set_memory_limit", [](size_t bytes) { MemoryBudget::limit = bytes; });
  module.def("require_room", &MemoryBudget::require_room);
  module.def("memory_in_use", [] { return MemoryBudget::used.load(); });

  py::class_<Context>(module, "Context")
      .def(py::init([](size_t threads, const py::object& combine) {
             return std::make_unique<Context>(threads, all_reduce(combine));
           }),
           py::kw_only(), "threads"_a, "all_reduce"_a = py::none())
      .def_property_readonly("threads", [](const Context& self) { return self.pool.threads(); })
      .def_property_readonly("shared_tasks", [](Context& self) {
        const NativeCall call(&self);
        return self.pool.shared_tasks();
      });

  bind_settings<Spaces>(module, "Spaces")
      .def_readwrite("dense", &Spaces::dense)
      .def_readwrite("tables", &Spaces::tables)
      .def_readwrite("categories", &Spaces::categories)
      .def_readwrite("low", &Spaces::low)
      .def_readwrite("high", &Spaces::high)
      .def_readwrite("parts", &Spaces::parts)
      .def("fits", &Spaces::fits);
}

}  // namespace pgcore
