// A batch's columns as time-major arrays, of shape (steps, num_envs, ...).
#include "bindings/bindings.h"

namespace pgcore {
namespace {

size_t longest(const Batch& batch) { return std::ranges::max(batch.steps); }

// Calls visit(slot, its index in a (steps, num_envs) array, the next step's slot) for each
// transition.
template <class Visit>
void for_each_transition(const Batch& batch, Visit visit) {
  const Blocks blocks = batch.blocks;
  const std::int32_t* flags = batch.endings();
  for (size_t block = 0; block < blocks.count(); ++block) {
    const size_t lanes = blocks.lanes(block);
    for (size_t step = 0; step < batch.steps[block]; ++step) {
      const size_t slot = batch.slot(block, step);
      const size_t index = step * blocks.num_envs + blocks.first(block);
      for (size_t lane = 0; lane < lanes; ++lane) {
        if (flags[slot + lane] != kSkipped) visit(slot + lane, index + lane, slot + lane + lanes);
      }
    }
  }
}

void copy_column(const Batch& batch, const Column& column, bool next, void* out) {
  const size_t width = column.width;
  const auto from = column.table<std::array<std::byte, Column::kBytes>>();
  auto* to = static_cast<decltype(from.data)>(out);
  for_each_transition(batch, [=](size_t slot, size_t index, size_t next_slot) {
    for (size_t i = 0; i < width; ++i) to[index * width + i] = from.at(next ? next_slot : slot, i);
  });
}

void copy_finals(const Batch& batch, float* to) {
  const Blocks blocks = batch.blocks;
  const size_t width = batch.obs.width;
  for (size_t block = 0; block < blocks.count(); ++block) {
    const float* row = batch.finals[block].rows.data();
    for (const size_t slot : batch.finals[block].slots) {
      const size_t at = slot - batch.slot(block, 0);
      const size_t lanes = blocks.lanes(block);
      if (at >= batch.used(block)) break;  // of a rollout that failed
      const size_t index = at / lanes * blocks.num_envs + blocks.first(block) + at % lanes;
      std::copy_n(std::exchange(row, row + width), width, to + index * width);
    }
  }
}

}  // namespace

// With zeros where there is no transition. Another call could change the batch while the arrays
// are made, so the size is checked again under the claim.
py::dict read_batch(const Batch& batch) {
  const size_t steps = longest(batch);
  const size_t envs = batch.blocks.num_envs;
  double numbers = 2 * static_cast<double>(batch.obs.width) + 2;
  for (const Column& column : batch.columns()) numbers += static_cast<double>(column.width);
  MemoryBudget::require_room(static_cast<double>(steps * envs) * Column::kBytes * numbers);
  py::dict arrays;
  const py::object zeros = py::module_::import("numpy").attr("zeros");
  const auto add = [&](const std::string& name, const Column& like) {
    const py::tuple shape = like.has_axis ? py::tuple(py::make_tuple(steps, envs, like.width))
                                          : py::tuple(py::make_tuple(steps, envs));
    const bool whole = like.type == Column::Type::kInt;
    py::array array = zeros(shape, whole ? py::dtype::of<std::int32_t>() : py::dtype::of<float>());
    arrays[py::str(name)] = array;
    return array.mutable_data();
  };
  std::vector<std::tuple<const Column*, bool, void*>> copies;
  for (const Column& column : batch.columns()) {
    copies.emplace_back(&column, false, add(column.name, column));
    if (column.has_next) copies.emplace_back(&column, true, add("next_" + column.name, column));
  }
  auto* final_obs = static_cast<float*>(add("final_obs", batch.obs));
  auto* next_obs = static_cast<float*>(py::array(arrays["next_obs"]).mutable_data());
  py::array validity = zeros(py::make_tuple(steps, envs), py::dtype::of<bool>());
  arrays["valid"] = validity;
  auto* valid = static_cast<bool*>(validity.mutable_data());
  const NativeCall call(nullptr, &batch.env);
  require(longest(batch) == steps, "the batch changed while it was read");
  for (const auto& [column, next, out] : copies) copy_column(batch, *column, next, out);
  copy_finals(batch, final_obs);
  copy_finals(batch, next_obs);
  for_each_transition(batch, [=](size_t, size_t index, size_t) { valid[index] = true; });
  return arrays;
}

void write_column(const Batch& batch, const std::string& name, const Array<float>& values) {
  const auto column = std::ranges::find(batch.columns(), name, &Column::name);
  require(
      column != batch.columns().end() && column->type == Column::Type::kFloat && !column->has_axis,
      "that column cannot be written");
  const size_t steps = rows_of(values, batch.blocks.num_envs, "the column");
  const float* from = values.data();
  const NativeCall call(nullptr, &batch.env);
  require(longest(batch) == steps, "the column has the wrong shape");
  float* to = column->data();
  for_each_transition(batch, [=](size_t slot, size_t index, size_t) { to[slot] = from[index]; });
}

}  // namespace pgcore
