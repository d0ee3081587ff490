#include "envs/mujoco/simulator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/buffer.h"

namespace pgcore::mujoco {
namespace {

constexpr size_t kMaxSims = 256;
// MuJoCo prints a warning, and logs it to a file, only if its count is 0. A reset sets it to 1.
constexpr int kQuiet = 2;
// Speeds are in radians or metres for each of MuJoCo's steps.
constexpr double kSuspiciousSpeed = 0.5;
constexpr double kImpossibleSpeed = 1e4;
constexpr double kRunawayGrowth = 100;
constexpr int kStepsAhead = 50;
constexpr double kFurthest = 1e10;  // where MuJoCo itself gives up, a step later

bool same_bytes(std::span<const double> values, const void* others) {
  return values.empty() ||
         std::memcmp(static_cast<const void*>(values.data()), others, values.size_bytes()) == 0;
}

}  // namespace

void World::validate() const {
  std::vector<Part> parts{physics, positions, velocities, watch, own};
  parts.insert(parts.end(), model_fields.begin(), model_fields.end());
  parts.insert(parts.end(), outputs.begin(), outputs.end());
  for (const Part& part : parts) {
    require(part.offset <= first_row.size() && part.size <= first_row.size() - part.offset,
            "a field lies outside the row");
  }
  require(model != 0 && physics.offset == 0 && watch.size == 2 &&
              velocities.offset + velocities.size <= physics.size,
          "the row has a wrong layout");
}

Simulator::Simulator(const Library& library, const World& simulated, std::span<Extra* const> extras,
                     size_t num_envs)
    : world(simulated),
      library_(library),
      extras_(extras),
      batch_(nullptr, library.delete_batch),
      has_constants_(world.model_fields.empty() ? 1 : std::min(num_envs, kMaxSims)) {
  MemoryBudget::require_room(static_cast<double>(world.model_bytes));
  alignas(std::max_align_t) std::array<int, 64> config{};
  library.default_config(config.data());
  config[0] = 1;  // its number of threads, as the check below confirms
  std::array<char, 1024> why{};
  batch_.reset(library.make_batch(std::bit_cast<const void*>(world.model),
                                  static_cast<int>(has_constants_.size()), config.data(),
                                  why.data(), static_cast<int>(why.size())));
  if (!batch_) throw MujocoError(why.data());
  require(library.threads(batch_.get()) == 1 &&
              std::cmp_equal(library.state_size(batch_.get()), world.physics.size),
          "this MuJoCo's batches are not as pgcore expects");
  for (const Part& part : world.model_fields) {
    require(!model_fields_.emplace_back(share(library.expand, part)).whole, "a field is not real");
  }
  for (const Part& part : world.outputs) outputs_.push_back(share(library.output, part));
}

Simulator::Shared Simulator::share(Library::FindField* find_field, const Part& part) const {
  int size = 0;
  int element = 0;
  void* memory = find_field(batch_.get(), part.name.c_str(), &size, &element);
  const bool whole = std::cmp_equal(element, sizeof(int));
  if (memory == nullptr || !std::cmp_equal(size, part.size) ||
      !(whole || std::cmp_equal(element, sizeof(double)))) {
    throw MujocoError("its batches have no fitting field " + part.name);
  }
  return {static_cast<std::byte*>(memory), whole};
}

std::span<double> Simulator::state() const {
  const size_t size = world.physics.size;
  return {library_.states(batch_.get()) + static_cast<size_t>(sim_) * size, size};
}

std::span<int> Simulator::warnings() const {
  const size_t size = world.warnings.size() * world.warning_ints;
  return {library_.warnings(batch_.get()) + static_cast<size_t>(sim_) * size, size};
}

void Simulator::attach(size_t env, double* its_row) {
  row = its_row;
  sim_ = static_cast<int>(env % has_constants_.size());
  settled_.clear();
}

void Simulator::check(int failures) const {
  if (failures != 0) throw MujocoError(library_.error(batch_.get(), sim_));
}

void Simulator::check_warnings() const {
  const std::span<int> counts = warnings();
  if (std::ranges::all_of(counts, [](int count) { return count == kQuiet; })) return;
  // After a blow-up MuJoCo has reset every record, which leaves zeros in those of other kinds.
  for (size_t i = 0; i < counts.size() && std::ranges::count(counts, 0) == 0; ++i) {
    const std::string& text = world.warnings[i / world.warning_ints];
    if (counts[i] != kQuiet && !text.empty()) throw MujocoError(text);
  }
  throw BlowUp();
}

void Simulator::load() {
  const auto sim = static_cast<size_t>(sim_);
  const auto for_each_model_field = [&](auto visit) {
    for (size_t i = 0; i < model_fields_.size(); ++i) {
      const std::span<double> own = (*this)[world.model_fields[i]];
      visit(own, model_fields_[i].memory + sim * own.size_bytes());
    }
  };
  bool changed = false;
  for_each_model_field([&](std::span<double> own, std::byte* theirs) {
    if (has_constants_[sim] && same_bytes(own, theirs)) return;
    std::memcpy(theirs, own.data(), own.size_bytes());
    changed = true;
  });
  if (changed) {
    has_constants_[sim] = false;
    for (const Part& part : world.model_fields) {
      if (std::ranges::any_of((*this)[part], [&](double value) { return value < part.least; })) {
        throw MujocoError("the model's " + part.name + " has been made negative or too small");
      }
    }
    check(library_.set_constants(batch_.get(), &sim_, 1));
    has_constants_[sim] = true;
    for_each_model_field([](std::span<double> own, const std::byte* theirs) {
      std::memcpy(own.data(), theirs, own.size_bytes());  // some follow from the others
    });
  }
  std::ranges::copy((*this)[world.physics], state().begin());
  std::ranges::fill(warnings(), kQuiet);
}

void Simulator::finish() {
  check_warnings();
  if (!extras_.empty()) {
    const auto run_all = [](const void* model, void* data, int, void* self) {
      for (Extra* extra : static_cast<Simulator*>(self)->extras_) extra(model, data);
    };
    check(library_.apply(batch_.get(), &sim_, 1, run_all, this, 0));
    check(library_.forward(batch_.get(), &sim_, 1, world.no_stage));  // only to copy the outputs
  }
  std::ranges::copy(state(), row);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::span<double> own = (*this)[world.outputs[i]];
    const size_t first = static_cast<size_t>(sim_) * own.size();
    if (outputs_[i].whole) {
      std::copy_n(reinterpret_cast<const int*>(outputs_[i].memory) + first, own.size(), own.data());
    } else {
      std::memcpy(own.data(), outputs_[i].memory + first * sizeof(double), own.size_bytes());
    }
  }
}

void Simulator::step(int steps) {
  require(steps > 0, "a simulation takes at least one step");  // or MuJoCo would end the process
  load();
  check(library_.step(batch_.get(), &sim_, 1, steps, world.no_stage));
  finish();
  watch_speed();
}

void Simulator::forward() {
  load();
  check(library_.forward(batch_.get(), &sim_, 1, world.all_stages));
  finish();
  settled_.assign(row, row + world.first_row.size());
}

void Simulator::settle() {
  const auto unchanged = [&](const Part& part) {
    return same_bytes((*this)[part], settled_.data() + part.offset);
  };
  if (settled_.empty() || !unchanged(world.physics) ||
      !std::ranges::all_of(world.model_fields, unchanged)) {
    forward();
  }
}

double Simulator::speed(const double* physics) const {
  double fastest = 0;
  for (const double velocity :
       std::span(physics + world.velocities.offset, world.velocities.size)) {
    fastest = std::isnan(velocity) ? INFINITY : std::max(fastest, std::abs(velocity));
  }
  const auto own = std::ranges::find(world.model_fields, "opt.timestep", &Part::name);
  return fastest * (own == world.model_fields.end() ? world.timestep : row[own->offset]);
}

// MuJoCo notices a blow-up only at 1e10, and the steps on the way there would ruin the statistics.
// A rotor may be fast and sound, so at each new record speed a copy runs ahead to tell them apart.
void Simulator::watch_speed() {
  const double now = speed(row);
  const auto near = [](double position) { return std::abs(position) < kFurthest; };
  if (now > kImpossibleSpeed || !std::ranges::all_of((*this)[world.positions], near))
    throw BlowUp();
  double& tried = (*this)[world.watch][1];
  if (now <= std::max(kSuspiciousSpeed, 2 * tried)) return;
  check(library_.step(batch_.get(), &sim_, 1, kStepsAhead, world.no_stage));
  check_warnings();
  if (speed(state().data()) > kRunawayGrowth * now) throw BlowUp();
  tried = now;
}

}  // namespace pgcore::mujoco
