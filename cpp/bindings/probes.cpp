// Parts that users never call on their own, laid open for their tests.
#include "bindings/bindings.h"
#include "check/known_answers.h"
#include "learn/learner.h"

namespace pgcore {
namespace {

// With `by_column`, the kernel reads `a` as a backward pass does, from its transpose.
py::array_t<float> product(const Array<float>& a, const Array<float>& b, bool by_column) {
  require(a.ndim() == 2 && b.ndim() == 2, "both must be matrices");
  const size_t rows = extent(a, by_column ? 1 : 0);
  const size_t depth = extent(a, by_column ? 0 : 1);
  const size_t columns = extent(b, 1);
  require_shape(b, {depth, columns}, "b");
  const Buffer<float> right = padded(b);
  auto out = new_array<float>({rows, columns});
  float* to = out.mutable_data();
  multiply({a.data(), by_column ? 1 : depth, by_column ? rows : 1, right.data(), columns, rows,
            columns, depth},
           [=](size_t row, size_t column, Vec sums) {
             store_first(to + row * columns + column, sums, columns - column);
           });
  return out;
}

// left right^T, for matrices of up to kTile columns.
py::array_t<float> row_dots(const Array<float>& left, const Array<float>& right) {
  require(left.ndim() == 2 && extent(left, 1) <= kTile, "left must fit in a tile");
  const size_t count = extent(left, 1);
  const auto as_tile = [=](const Array<float>& rows) {
    Buffer<float> tile(round_up(rows_of(rows, count, "rows"), kLanes), kTile);
    gather({rows.data(), 1, count}, extent(rows, 0), Samples::run(0, count), tile.data());
    return tile;
  };
  const Buffer<float> lefts = as_tile(left);
  const Buffer<float> rights = as_tile(right);
  auto out = new_array<float>({extent(left, 0), extent(right, 0)});
  std::fill_n(out.mutable_data(), out.size(), 0.0F);
  add_row_dots(lefts.data(), extent(left, 0), rights.data(), extent(right, 0), count,
               out.mutable_data());
  return out;
}

// (how often each task ran, the worker that ran it). The task `failing` throws. The caller's first
// task waits until `helpers` other tasks have run on workers, or for ten seconds.
py::tuple run_tasks(Context& context, size_t count, size_t cost, size_t failing, size_t helpers) {
  require(count <= Spaces::kMaxChoices, "too many tasks");
  std::vector<int> runs(count);
  std::vector<size_t> workers(count);
  {
    const NativeCall call(&context);
    std::atomic<size_t> helped{0};
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    context.pool.run(count, cost, [&](size_t index, size_t worker) {
      ++runs[index];
      workers[index] = worker;
      if (worker != 0) ++helped;
      if (index == failing) throw NumericalError("task " + std::to_string(index) + " failed");
      while (worker == 0 && helped < helpers && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
      }
    });
  }
  return py::make_tuple(runs, workers);
}

}  // namespace

void bind_probes(py::module_& module) {
  using namespace pybind11::literals;
  module.def("wrong_answers", &wrong_answers);
  module.def("product", &product, "a"_a, "b"_a, py::kw_only(), "by_column"_a = false);
  module.def("row_dots", &row_dots, "left"_a, "right"_a);
  module.def("run_tasks", &run_tasks, "context"_a, py::kw_only(), "count"_a, "cost"_a,
             "failing"_a = SIZE_MAX, "helpers"_a = 0);
  module.def("shuffled", [](std::uint32_t count, std::uint64_t seed, std::uint64_t pass) {
    auto order = new_array<std::uint32_t>({count});
    const std::span values(order.mutable_data(), count);
    std::iota(values.begin(), values.end(), 0U);
    shuffle(values, seed, pass);
    return order;
  });
}

}  // namespace pgcore
