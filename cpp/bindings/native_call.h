// Crossing between Python and the core: the GIL, the float mode, and who may use an object.
#pragma once

#include <pybind11/pybind11.h>

#include <thread>

#include "base/context.h"
#include "base/float_mode.h"
#include "envs/env.h"

namespace pgcore {

namespace py = pybind11;

// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which would
// abort the process in the first destructor. The thread stops here for good instead.
template <class Work>
PYBIND11_NOINLINE void surviving_shutdown(Work work) {
  struct Park {
    bool unwinding = true;
    ~Park() {
      while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } park;
  try {
    work();
  } catch (const std::exception&) {
    park.unwinding = false;
    throw;
  }
  park.unwinding = false;
}

// Guarded on its own, so that no unwinding drops our references without the GIL.
template <class... Arguments>
py::object call_python(const py::object& function, const Arguments&... arguments) {
  const py::tuple packed = py::make_tuple(arguments...);
  PyObject* result = nullptr;
  surviving_shutdown([&] { result = PyObject_CallObject(function.ptr(), packed.ptr()); });
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// The scope of a call into the core. Calls in one context take turns. An environment that is
// already in use refuses, because the second call may come from inside the first.
class NativeCall {
 public:
  explicit NativeCall(Context* context, const Env* env = nullptr)
      : mutex_(context == nullptr ? nullptr : &context->mutex()), claim_(env) {
    if (mutex_ != nullptr) lock_ = std::unique_lock(*mutex_);
  }

  // Runs `work` from the calling thread with the GIL, in the host's float mode.
  template <class Work>
  static void in_python(Work work) {
    const FloatMode mode(host_mode_);
    surviving_shutdown([&] {
      PyEval_RestoreThread(thread_);  // PyGILState_Ensure would crash once Python has shut down
      try {
        work();
      } catch (const std::exception&) {
        PyEval_SaveThread();
        throw;
      }
      PyEval_SaveThread();
    });
  }

  // The environment alone, for work that keeps the GIL.
  struct Claim {
    explicit Claim(const Env* claimed) : env(claimed) {
      if (env != nullptr && env->busy.exchange(true)) {
        throw std::runtime_error(env->traits.name + " is in use by another call");
      }
    }
    ~Claim() {
      if (env != nullptr) env->busy = false;
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    const Env* env;
  };

 private:
  struct WithoutGil {
    WithoutGil() {
      host_mode_ = FloatMode::current();
      thread_ = state;
    }
    ~WithoutGil() {
      surviving_shutdown([this] { PyEval_RestoreThread(state); });
    }
    WithoutGil(const WithoutGil&) = delete;
    WithoutGil& operator=(const WithoutGil&) = delete;
    PyThreadState* state = PyEval_SaveThread();
  };

  static inline thread_local std::uint64_t host_mode_ = 0;
  static inline thread_local PyThreadState* thread_ = nullptr;

  std::recursive_mutex* mutex_;
  Claim claim_;
  WithoutGil released_;
  FloatMode mode_{FloatMode::flushing()};
  std::unique_lock<std::recursive_mutex> lock_;
};

}  // namespace pgcore
