// A batch's way from a worker process: its one block as arrays, and those joined into another's.
#include "bindings/bindings.h"

namespace pgcore {
namespace {

// Calls visit(name, the stretch's table, its rows, their width) for each array of steps.
template <class Visit>
void for_each_table(const Batch& batch, Stretch& stretch, Visit visit) {
  const size_t slots = stretch.steps * stretch.lanes;
  const auto plain = [&]<class T>(const char* name, const T*& data, size_t rows, size_t width) {
    Strided<const T> table{data, width, 1};
    visit(name, table, rows, width);
    data = table.data;
  };
  visit("obs", stretch.obs, slots > 0 ? slots + stretch.lanes : 0, batch.obs.width);
  visit("actions", stretch.actions, slots, batch.actions.width);
  plain("log_probs", stretch.log_probs, slots, 1);
  plain("rewards", stretch.rewards, slots, 1);
  plain("flags", stretch.flags, slots, 1);
  plain("first_age", stretch.first_age, stretch.lanes, 1);
  plain("final_rows", stretch.final_rows, stretch.final_slots.size(), batch.obs.width);
}

}  // namespace

py::dict read_stretch(const Batch& batch) {
  require(batch.blocks.count() == 1 && batch.capacity() > 0, "a stretch is one collected block");
  const NativeCall::Claim claim(&batch.env);
  Stretch stretch = batch.stretch(0);
  py::dict arrays;
  arrays["steps"] = stretch.steps;
  arrays["final_slots"] = stretch.final_slots;
  for_each_table(batch, stretch,
                 [&]<class T>(const char* name, Strided<const T> from, size_t rows, size_t width) {
                   auto array = new_array<T>({rows, width});
                   T* to = array.mutable_data();
                   for (size_t row = 0; row < rows; ++row) {
                     for (size_t i = 0; i < width; ++i) *to++ = from.at(row, i);
                   }
                   arrays[name] = array;
                 });
  return arrays;
}

// Stretch k of n has the environments k, k + n, and so on.
void assemble(Batch& batch, const std::vector<py::dict>& stretches, bool whole_episodes) {
  const size_t num_envs = batch.blocks.num_envs;
  require(!stretches.empty() && stretches.size() <= num_envs, "each stretch needs an environment");
  std::vector<py::array> held;
  std::vector<Stretch> all(stretches.size());
  for (size_t k = 0; k < all.size(); ++k) {
    const py::dict& arrays = stretches[k];
    Stretch& stretch = all[k];
    stretch.first_env = k;
    stretch.env_step = all.size();
    stretch.lanes = ceil_div(num_envs - k, all.size());
    stretch.steps = arrays["steps"].cast<std::uint32_t>();
    stretch.final_slots = arrays["final_slots"].cast<std::vector<std::uint32_t>>();
    for (const size_t slot : stretch.final_slots) {
      require(slot < stretch.steps * stretch.lanes, "a final observation has no step");
    }
    for_each_table(batch, stretch,
                   [&]<class T>(const char* name, Strided<const T>& to, size_t rows, size_t width) {
                     const auto array = arrays[name].cast<Array<T>>();
                     require_shape(array, {rows, width}, name);
                     to = {array.data(), width, 1};
                     held.push_back(array);
                   });
  }
  const NativeCall call(nullptr, &batch.env);
  batch.assemble(all, whole_episodes);
}

}  // namespace pgcore
