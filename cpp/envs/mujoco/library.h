// The functions of the user's own MuJoCo that pgcore calls, from mjbatch.h. Every struct stays
// opaque, and every enum's value comes from Python, because both change between releases.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <string>

#include "base/errors.h"

namespace pgcore::mujoco {

using FindSymbol = std::function<std::uintptr_t(const std::string&)>;

template <class Function>
void find(const FindSymbol& symbols, const std::string& name, Function*& function) {
  const std::uintptr_t address = symbols(name);
  require(address != 0, "a function of MuJoCo is missing");
  function = std::bit_cast<Function*>(address);
}

struct Library {
  using Visit = void(const void* model, void* data, int sim, void* argument);
  using FindField = void*(void* batch, const char* name, int* size, int* element_size);

  explicit Library(const FindSymbol& symbols) {
    find(symbols, "mjb_defaultConfig", default_config);
    find(symbols, "mjb_makeBatch", make_batch);
    find(symbols, "mjb_deleteBatch", delete_batch);
    find(symbols, "mjb_nthread", threads);
    find(symbols, "mjb_nstate", state_size);
    find(symbols, "mjb_state", states);
    find(symbols, "mjb_warning", warnings);
    find(symbols, "mjb_output", output);
    find(symbols, "mjb_expand", expand);
    find(symbols, "mjb_step", step);
    find(symbols, "mjb_forward", forward);
    find(symbols, "mjb_setConst", set_constants);
    find(symbols, "mjb_apply", apply);
    find(symbols, "mjb_error", error);
    find(symbols, "mjcb_time", clock);
  }

  void (*default_config)(void* config) = nullptr;
  void* (*make_batch)(const void* model, int sims, const void* config, char* why, int) = nullptr;
  void (*delete_batch)(void* batch) = nullptr;
  int (*threads)(const void* batch) = nullptr;
  int (*state_size)(const void* batch) = nullptr;
  double* (*states)(void* batch) = nullptr;
  int* (*warnings)(void* batch) = nullptr;
  FindField* output = nullptr;
  FindField* expand = nullptr;
  // These four return how many simulations failed.
  int (*step)(void* batch, const int* sims, int count, int steps, int stage) = nullptr;
  int (*forward)(void* batch, const int* sims, int count, int stage) = nullptr;
  int (*set_constants)(void* batch, const int* sims, int count) = nullptr;
  int (*apply)(void* batch, const int* sims, int count, Visit*, void* argument, int save) = nullptr;
  const char* (*error)(const void* batch, int sim) = nullptr;
  double (**clock)() = nullptr;  // a variable
};

}  // namespace pgcore::mujoco
