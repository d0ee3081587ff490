// What the binding files share: arrays, and state as dictionaries of arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/native_call.h"
#include "rollout/batch.h"

namespace pgcore {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

void bind_base(py::module_& module);
void bind_model(py::module_& module);
void bind_envs(py::module_& module);
void bind_turns(py::module_& module);
void bind_mujoco(py::module_& module);
void bind_rollout(py::module_& module);
void bind_learn(py::module_& module);
void bind_probes(py::module_& module);

inline size_t extent(const py::array& array, py::ssize_t axis) {
  return static_cast<size_t>(array.shape(axis));
}

inline void require_shape(const py::array& array, std::initializer_list<size_t> shape,
                          const char* name) {
  if (!std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(),
                  [](size_t wanted, py::ssize_t got) { return std::cmp_equal(wanted, got); })) {
    throw std::invalid_argument(std::string(name) + " has the wrong shape");
  }
}

// The number of rows of a matrix that must have `width` columns.
inline size_t rows_of(const py::array& array, size_t width, const char* name) {
  const size_t rows = array.ndim() > 0 ? extent(array, 0) : 0;
  require_shape(array, {rows, width}, name);
  return rows;
}

template <class T>
py::array_t<T> new_array(std::initializer_list<size_t> shape) {
  double bytes = sizeof(T);
  for (const size_t size : shape) bytes *= static_cast<double>(size);
  MemoryBudget::require_room(bytes);
  return py::array_t<T>(shape);
}

// A copy with a vector's room past its end.
template <class T>
Buffer<T> padded(const Array<T>& array) {
  Buffer<T> copy(static_cast<size_t>(array.size()));
  std::copy_n(array.data(), copy.size(), copy.data());
  return copy;
}

py::dict read_state(const StateList& state, Context* context, const Env* env);
void write_state(const StateList& state, const py::dict& arrays, Context* context, const Env* env,
                 const std::function<void()>& afterwards);

// Adds get_state() and set_state(). `owners` gives the context and environment to lock, if any.
template <class Class, class Owners>
void bind_state(Class& bound, Owners owners) {
  using Part = typename Class::type;
  const auto listed = [](Part& part) {
    StateList state;
    part.list_state(state);
    return state;
  };
  bound.def("get_state", [=](Part& part) {
    const auto [context, env] = owners(part);
    return read_state(listed(part), context, env);
  });
  bound.def("set_state", [=](Part& part, const py::dict& arrays) {
    const auto [context, env] = owners(part);
    write_state(listed(part), arrays, context, env, [&] {
      if constexpr (requires { part.distribution; }) part.distribution.refresh();
    });
  });
}
using Owners = std::pair<Context*, const Env*>;

// A struct whose constructor takes its fields by name. The caller lists them, as attributes.
template <class Settings>
py::class_<Settings> bind_settings(py::module_& module, const char* name) {
  py::class_<Settings> bound(module, name);
  bound.def(py::init([](const py::kwargs& fields) {
    const py::object settings = py::cast(Settings{});
    for (const auto& [field, value] : fields) py::setattr(settings, field, value);
    return settings.cast<Settings>();
  }));
  return bound;
}

py::dict read_batch(const Batch& batch);
void write_column(const Batch& batch, const std::string& name, const Array<float>& values);
py::dict read_stretch(const Batch& batch);
void assemble(Batch& batch, const std::vector<py::dict>& stretches, bool whole_episodes);

}  // namespace pgcore
