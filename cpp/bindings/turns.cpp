// Python environments take turns in one process, each with random generators of its own.
#include <cstring>

#include "bindings/bindings.h"

namespace pgcore {
namespace {

// The global generators' memory holds one lane's state for the length of its turn.
class Turns {
 public:
  // A row of `states` is the contents of all `live` buffers. `drew` is called after a turn that
  // changed them.
  Turns(const std::vector<py::buffer>& live, const Array<std::uint8_t>& states, py::object drew)
      : states_(padded(states)), drew_(std::move(drew)) {
    for (const py::buffer& buffer : live) {
      const py::buffer_info& view = live_.emplace_back(buffer.request(true));
      require(view.ndim == 1 && view.strides[0] == 1, "a generator's memory must be plain bytes");
      bytes_ += static_cast<size_t>(view.size);
    }
    lanes = rows_of(states, bytes_, "states");
  }

  template <class Work>
  py::object take(size_t lane, Work work) {
    require(lane < lanes, "there is no such lane");
    for_each_part(lane, [](void* live, void* own, size_t size) { std::memcpy(live, own, size); });
    py::object result;
    try {
      result = work();
    } catch (const std::exception&) {
      keep(lane);
      throw;
    }
    keep(lane);
    return result;
  }

  size_t lanes = 0;

 private:
  template <class Visit>
  void for_each_part(size_t lane, Visit visit) {
    std::uint8_t* own = &states_[lane * bytes_];
    for (const py::buffer_info& live : live_) {
      visit(live.ptr, std::exchange(own, own + live.size), static_cast<size_t>(live.size));
    }
  }

  void keep(size_t lane) {
    bool changed = false;
    for_each_part(lane, [&](void* live, void* own, size_t size) {
      if (std::memcmp(live, own, size) == 0) return;
      std::memcpy(own, live, size);
      changed = true;
    });
    if (changed) call_python(drew_);
  }

  std::vector<py::buffer_info> live_;
  size_t bytes_ = 0;
  Buffer<std::uint8_t> states_;
  py::object drew_;
};

// Reads the usual result of a step: a float array, a number, no ending and no mask.
class UsualStep {
 public:
  UsualStep(std::vector<py::ssize_t> shape, py::frozenset reward_types, py::str mask_key)
      : width(static_cast<size_t>(
            std::accumulate(shape.begin(), shape.end(), py::ssize_t{1}, std::multiplies{}))),
        shape_(std::move(shape)),
        reward_types_(std::move(reward_types)),
        mask_key_(std::move(mask_key)) {}

  bool read(py::handle result, float* obs, float& reward) const {
    if (!PyTuple_CheckExact(result.ptr()) || PyTuple_GET_SIZE(result.ptr()) != 5) return false;
    const auto item = [&](py::ssize_t i) { return py::handle(PyTuple_GET_ITEM(result.ptr(), i)); };
    const auto is_false = [&](py::handle flag) {
      return flag.ptr() == Py_False || flag.is(false_);
    };
    const bool usual = is_false(item(2)) && is_false(item(3)) && PyDict_CheckExact(item(4).ptr()) &&
                       PyDict_Contains(item(4).ptr(), mask_key_.ptr()) == 0 &&
                       reward_types_.contains(py::type::handle_of(item(1))) &&
                       py::type::handle_of(item(0)).is(ndarray_);
    if (!usual || !(copy<float>(item(0), obs) || copy<double>(item(0), obs))) return false;
    reward = static_cast<float>(PyFloat_AsDouble(item(1).ptr()));
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    return true;
  }

  const size_t width;

 private:
  template <class T>
  bool copy(py::handle given, float* obs) const {
    const auto array = py::reinterpret_borrow<py::array>(given);
    const py::dtype type = array.dtype();
    const bool fits =
        type.num() == py::dtype::num_of<T>() && type.byteorder() == '=' &&
        (array.flags() & py::array::c_style) != 0 &&
        std::bit_cast<std::uintptr_t>(array.data()) % alignof(T) == 0 &&
        std::equal(shape_.begin(), shape_.end(), array.shape(), array.shape() + array.ndim());
    if (fits) std::copy_n(static_cast<const T*>(array.data()), width, obs);
    return fits;
  }

  std::vector<py::ssize_t> shape_;
  py::frozenset reward_types_;
  py::str mask_key_;
  py::object ndarray_ = py::module_::import("numpy").attr("ndarray");
  py::object false_ = py::module_::import("numpy").attr("False_");
};

template <class T>
using Written = py::array_t<T, py::array::c_style>;

// Any result that `usual` does not read goes to finish(lane, result), in the same turn.
void step_all(Turns& turns, const py::sequence& envs, const py::sequence& actions,
              const Written<std::int32_t>& flags, Written<float>& obs, Written<float>& rewards,
              const UsualStep* usual, const py::object& finish) {
  require_shape(flags, {turns.lanes}, "flags");
  require_shape(rewards, {turns.lanes}, "rewards");
  if (usual != nullptr) require_shape(obs, {turns.lanes, usual->width}, "obs");
  const auto step = py::reinterpret_steal<py::str>(PyUnicode_InternFromString("step"));
  for (size_t lane = 0; lane < turns.lanes; ++lane) {
    const std::int32_t announced = flags.data()[lane];
    if (announced == kSkipped) continue;
    turns.take(lane, [&] {
      py::object result = call_python(envs[lane].attr(step), actions[lane]);
      const bool done = announced == 0 && usual != nullptr &&
                        usual->read(result, obs.mutable_data() + lane * usual->width,
                                    rewards.mutable_data()[lane]);
      return done ? result : call_python(finish, lane, result);
    });
  }
}

}  // namespace

void bind_turns(py::module_& module) {
  using namespace pybind11::literals;
  py::class_<UsualStep>(module, "UsualStep")
      .def(py::init<std::vector<py::ssize_t>, py::frozenset, py::str>());
  py::class_<Turns>(module, "Turns")
      .def(py::init<const std::vector<py::buffer>&, const Array<std::uint8_t>&, py::object>())
      .def("take",
           [](Turns& self, size_t lane, const py::object& work) {
             return self.take(lane, [&] { return call_python(work); });
           })
      .def("step_all", &step_all, "envs"_a, "actions"_a, py::arg("flags").noconvert(),
           py::arg("obs").noconvert(), py::arg("rewards").noconvert(), "usual"_a, "finish"_a);
}

}  // namespace pgcore
