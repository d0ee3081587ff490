// Runs MuJoCo on a row of pgcore's own, which holds all there is to a simulation. So any thread
// can step any environment, and a checkpoint needs nothing else.
#pragma once

#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "envs/mujoco/library.h"

namespace pgcore::mujoco {

// A stretch of the row.
struct Part {
  std::string name;
  size_t offset = 0;
  size_t size = 0;
  double least = -HUGE_VAL;  // that a model's field may hold
};

// A model, and the layout of its rows: see python/pgcore/envs/mujoco/layout.py.
struct World {
  std::uintptr_t model = 0;
  size_t model_bytes = 0;
  std::vector<double> first_row;  // as each episode begins
  Part physics;                   // MuJoCo's own state, which comes first
  Part positions;
  Part velocities;
  Part watch;  // whether the simulation has blown up, and the greatest speed that has been tried
  Part own;    // the task's
  std::vector<Part> model_fields;
  std::vector<Part> outputs;
  std::vector<std::int64_t> offsets;    // of the fields, in the order that the task asked for them
  std::vector<std::string> afterwards;  // functions that compute outputs which mj_step leaves out
  // For each kind of MuJoCo's warnings, an error's text, or none if it means a blow-up.
  std::vector<std::string> warnings;
  size_t warning_ints = 0;  // in the record of one kind
  double timestep = 0;
  int no_stage = 0;
  int all_stages = 0;

  void validate() const;
};

struct BlowUp : std::exception {};

struct MujocoError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// One thread's MuJoCo.
class Simulator {
 public:
  using Extra = void(const void* model, void* data);

  Simulator(const Library& library, const World& simulated, std::span<Extra* const> extras,
            size_t num_envs);

  // The calls below work on this row. They throw BlowUp or MujocoError.
  void attach(size_t env, double* its_row);
  void step(int steps);
  // Computes the outputs for the state as it is.
  void forward();
  // The same, unless nothing has changed since the last time.
  void settle();

  [[nodiscard]] std::span<double> operator[](const Part& part) const {
    return {row + part.offset, part.size};
  }

  const World& world;
  double* row = nullptr;

 private:
  struct Shared {
    std::byte* memory;  // a stretch for each simulation
    bool whole;         // it holds ints
  };

  Shared share(Library::FindField* find_field, const Part& part) const;
  void load();
  void finish();
  void check(int failures) const;
  void check_warnings() const;
  void watch_speed();
  [[nodiscard]] double speed(const double* physics) const;
  [[nodiscard]] std::span<double> state() const;
  [[nodiscard]] std::span<int> warnings() const;

  const Library& library_;
  std::span<Extra* const> extras_;
  std::unique_ptr<void, void (*)(void*)> batch_;
  std::vector<Shared> model_fields_;
  std::vector<Shared> outputs_;
  // Environments with models of their own have a simulation each, which keeps what MuJoCo derives.
  std::vector<bool> has_constants_;
  int sim_ = 0;
  std::vector<double> settled_;  // the row after the last forward(), or empty
};

}  // namespace pgcore::mujoco
