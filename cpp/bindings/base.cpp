#include "bindings/bindings.h"

namespace pgcore {
namespace {

template <class T>
size_t size_of(const StateArray<T>& array) {
  return std::accumulate(array.shape.begin(), array.shape.end(), size_t{1}, std::multiplies{});
}

}  // namespace

py::dict read_state(const StateList& state, Policy* policy, const Env* env) {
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
  const NativeCall call(policy, env);
  for (const auto& copy : copies) copy();
  return arrays;
}

// Arrays that the dictionary leaves out stay as they are. Nothing changes unless all fit.
void write_state(const StateList& state, const py::dict& arrays, Policy* policy, const Env* env,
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
  const NativeCall call(policy, env);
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

  module.def("set_memory_limit", [](size_t bytes) { MemoryBudget::limit = bytes; });
  module.def("require_room", &MemoryBudget::require_room);
  module.def("memory_in_use", [] { return MemoryBudget::used.load(); });

  py::class_<Spaces>(module, "Spaces")
      .def(py::init<size_t, std::vector<size_t>, std::vector<size_t>, std::vector<float>,
                    std::vector<float>, decltype(Spaces::parts)>(),
           "dense"_a, "tables"_a, "categories"_a, "low"_a, "high"_a,
           "parts"_a = decltype(Spaces::parts){})
      .def_readonly("dense", &Spaces::dense)
      .def_readonly("tables", &Spaces::tables)
      .def_readonly("categories", &Spaces::categories)
      .def_readonly("low", &Spaces::low)
      .def_readonly("high", &Spaces::high)
      .def("fits", &Spaces::fits);
}

}  // namespace pgcore
