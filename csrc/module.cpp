// Python bindings. The caller, senn_fast/_kernels/native.py, passes arrays of matching shapes.
#include <optional>
#include <string>

#include "bindings.h"
#include "kernels.h"
#include "model_bindings.h"
#include "path_bindings.h"
#include "quantile_bindings.h"

using namespace senn;

namespace {

using Floats = Input<float>;
using PairArrays = std::tuple<Floats, Floats, Input<Index>, Input<Index>>;
using ColumnArrays = std::tuple<Input<Index>, Input<std::int32_t>, Floats>;

// The instruction sets that this CPU runs, best first.
py::dict supported_kernels() {
    py::dict found;
    const auto add = [&](const char* name, const Kernels& kernels) {
        found[name] = py::cast(&kernels, py::return_value_policy::reference);
    };
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        add("avx512", avx512::kernels);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) add("avx2", avx2::kernels);
#endif
    add("portable", portable::kernels);
    return found;
}

Rows make_rows(const Floats& activations, const Floats& cost) {
    return {activations.data(), cost.data(), activations.shape(0),
            cost.shape(0) == 1 ? 0 : cost.shape(1)};
}

// Calls `search(pairs, output)` without the GIL, and returns the sizes.
template <class Search>
Floats run_search(const PairArrays& arrays, std::optional<Floats> witnesses, Search search) {
    const auto& [activations, cost, rows, labels] = arrays;
    const Pairs pairs{make_rows(activations, cost), rows.data(), labels.data(), rows.size()};
    Floats sizes(pairs.count);
    const SearchOutput output{sizes.mutable_data(),
                              witnesses ? witnesses->mutable_data() : nullptr};
    {
        py::gil_scoped_release release;
        search(pairs, output);
    }
    return sizes;
}

Floats widen_halves(const Kernels& kernels, const Input<std::uint16_t>& halves) {
    Floats result(halves.size());
    {
        py::gil_scoped_release release;
        kernels.widen_halves(halves.data(), halves.size(), result.mutable_data());
    }
    return result;
}

float largest_size(const Kernels& kernels, const Floats& values) {
    py::gil_scoped_release release;
    return kernels.largest_size(values.data(), values.size());
}

Input<std::uint64_t> keyed_sums(const Kernels& kernels, const Input<std::uint32_t>& bits,
                                const Input<std::uint64_t>& keys) {
    Input<std::uint64_t> sums(bits.shape(0));
    {
        py::gil_scoped_release release;
        kernels.keyed_sums(bits.data(), bits.shape(0), bits.shape(1), keys.data(),
                           sums.mutable_data());
    }
    return sums;
}

Input<double> rounded_sums(const Kernels& kernels, const Floats& values, double scale) {
    Input<double> sums(values.shape(1));
    {
        py::gil_scoped_release release;
        kernels.rounded_sums(values.data(), values.shape(0), values.shape(1), scale,
                             sums.mutable_data());
    }
    return sums;
}

Input<double> coarse_moments(const Kernels& kernels, const Floats& values,
                             const std::optional<Input<bool>>& chosen, int fine_bits,
                             double scale) {
    const Index rows = values.shape(0), width = values.shape(1);
    if (chosen && chosen->size() != values.size())
        throw std::invalid_argument("chosen must have the shape of values");
    const auto* marks = reinterpret_cast<const std::uint8_t*>(chosen ? chosen->data() : nullptr);
    Input<double> moments({Index{5}, width});
    {
        py::gil_scoped_release release;
        kernels.coarse_moments({values.data(), marks, rows, width, fine_bits, scale},
                               moments.mutable_data());
    }
    return moments;
}

SoftmaxTask make_task(const SoftmaxRule& rule, const Floats& logits, const Input<double>& uniform) {
    return {rule, logits.data(), uniform.data(), logits.shape(0),
            static_cast<int>(logits.shape(1))};
}

Input<double> softmax_scores(const Kernels& kernels, const SoftmaxRule& rule, const Floats& logits,
                             const Input<double>& uniform,
                             const std::optional<Input<Index>>& labels) {
    const SoftmaxTask task = make_task(rule, logits, uniform);
    Input<double> scores =
        labels ? Input<double>(task.rows) : Input<double>({task.rows, Index{task.labels}});
    {
        py::gil_scoped_release release;
        kernels.softmax_scores(task, labels ? labels->data() : nullptr, scores.mutable_data());
    }
    return scores;
}

Input<bool> softmax_sets(const Kernels& kernels, const SoftmaxRule& rule, const Floats& logits,
                         const Input<double>& uniform, const Input<double>& thresholds) {
    const SoftmaxTask task = make_task(rule, logits, uniform);
    Input<bool> sets({task.rows, Index{task.labels}});
    {
        py::gil_scoped_release release;
        kernels.softmax_sets(task, thresholds.data(), sets.mutable_data());
    }
    return sets;
}

Floats topk_score(const Kernels& kernels, const Floats& activations,
                  const std::optional<Input<Index>>& index, const std::optional<Input<bool>>& mask,
                  int k, float tail_weight) {
    const ScoreTask task{activations.data(),
                         index ? index->data() : nullptr,
                         mask ? reinterpret_cast<const std::uint8_t*>(mask->data()) : nullptr,
                         activations.shape(0),
                         static_cast<int>(activations.shape(1)),
                         k,
                         tail_weight};
    Floats scores(task.rows);
    {
        py::gil_scoped_release release;
        kernels.topk_score(task, scores.mutable_data());
    }
    return scores;
}

Floats logits(const Kernels& kernels, const PackedModel& model, const Floats& activations) {
    Floats result({Index{activations.shape(0)}, Index{model.labels()}});
    {
        py::gil_scoped_release release;
        kernels.logits(model, activations.data(), activations.shape(0), result.mutable_data());
    }
    return result;
}

Floats sparse_logits(const Kernels& kernels, const PackedModel& model, const Input<Index>& starts,
                     const Input<std::int32_t>& columns, const Floats& values) {
    const CompressedRows rows{starts.data(), columns.data(), values.data(), starts.size() - 1};
    Floats result({rows.count, Index{model.labels()}});
    {
        py::gil_scoped_release release;
        kernels.sparse_logits(model, rows, result.mutable_data());
    }
    return result;
}

Floats gradient(const Kernels& kernels, const PackedModel& model, const Floats& activations,
                const Floats& weights) {
    Floats result({Index{activations.shape(0)}, Index{model.concepts()}});
    {
        py::gil_scoped_release release;
        kernels.gradient(model, activations.data(), weights.data(), activations.shape(0),
                         result.mutable_data());
    }
    return result;
}

py::tuple prune_labels(const Kernels& kernels, const PackedModel& model, const Floats& activations,
                       const Floats& cost, const BoundSettings& settings, float radius,
                       bool is_exact) {
    const Rows rows = make_rows(activations, cost);
    const std::array<Index, 2> shape{rows.count, model.labels()};
    Floats scores(shape);
    Input<bool> found(shape), ruled_out(shape);
    {
        py::gil_scoped_release release;
        kernels.prune_labels(
            model, rows, {settings, radius, is_exact},
            {scores.mutable_data(), found.mutable_data(), ruled_out.mutable_data()});
    }
    return py::make_tuple(scores, found, ruled_out);
}

Floats adaptive(const Kernels& kernels, const PackedModel& model, const PairArrays& arrays,
                const Schedule& schedule, float stop_radius, std::optional<Floats> witnesses) {
    return run_search(arrays, witnesses, [&](const Pairs& pairs, SearchOutput output) {
        kernels.adaptive(model, pairs, schedule, stop_radius, output);
    });
}

Floats greedy(const Kernels& kernels, const PackedModel& model, const PairArrays& arrays,
              const GreedySettings& settings, const Schedule& schedule, const Floats& within,
              const Floats& beyond, std::optional<Floats> witnesses) {
    return run_search(arrays, witnesses, [&](const Pairs& pairs, SearchOutput output) {
        kernels.greedy(model, pairs, settings, schedule, {within.data(), beyond.data()}, output);
    });
}

std::optional<Input<bool>> greedy_sets(const Kernels& kernels, const PackedModel& model,
                                       const Floats& activations, const Floats& cost,
                                       const GreedySettings& settings, const Schedule& schedule,
                                       const BoundSettings& bound, const Floats& radii,
                                       int patience) {
    const SetsTask task{settings, schedule, bound, radii.data(), patience};
    const Rows rows = make_rows(activations, cost);
    Input<bool> sets({rows.count, Index{model.labels()}});
    bool are_finite;
    {
        py::gil_scoped_release release;
        are_finite = kernels.greedy_sets(model, rows, task, sets.mutable_data());
    }
    return are_finite ? std::optional(sets) : std::nullopt;
}

Floats pgd(const Kernels& kernels, const PackedModel& model, const PairArrays& arrays, float radius,
           int steps, float step_size, float target_margin, std::optional<Floats> witnesses) {
    return run_search(arrays, witnesses, [&](const Pairs& pairs, SearchOutput output) {
        kernels.pgd(model, pairs, radius, steps, step_size, target_margin, output);
    });
}

Floats prototype(const Kernels& kernels, const PackedModel& model, const PairArrays& arrays,
                 float max_loss, int steps, float step_size) {
    return run_search(arrays, std::nullopt, [&](const Pairs& pairs, SearchOutput output) {
        kernels.prototype(model, pairs, max_loss, steps, step_size, output);
    });
}

Floats exact(const Kernels& kernels, const PackedModel& model,
             const std::optional<ColumnArrays>& columns, const PairArrays& arrays,
             double min_margin, std::optional<Floats> witnesses) {
    SparseColumns sparse;
    if (columns) {
        const auto& [starts, labels, values] = *columns;
        sparse = {starts.data(), labels.data(), values.data()};
    }
    return run_search(arrays, witnesses, [&](const Pairs& pairs, SearchOutput output) {
        kernels.exact(model, sparse, pairs, min_margin, output);
    });
}

// Updates `n_below` and `wealth` in place, and returns the totals. Shapes may come from a file.
Input<double> bet(const Kernels& kernels, const Input<double>& scores, const Input<double>& uniform,
                  const Input<double>& stakes, const Input<double>& edges,
                  const Input<double>& bets, Input<Index> n_below, Input<double> wealth,
                  Index first_row, Index rows_between_caps, double most_wealth) {
    const Index rows = scores.shape(0), measures = scores.shape(1), n_edges = edges.shape(0);
    if (edges.shape(1) != measures || n_below.size() != measures * (n_edges + 2) ||
        wealth.size() != 2 * measures * bets.shape(1) || !bets.size())
        throw std::invalid_argument("the monitor's tables do not fit each other");
    Input<double> totals({rows, Index{2}, measures});
    const BetTask task{rows,
                       measures,
                       n_edges,
                       bets.shape(0),
                       bets.shape(1),
                       first_row,
                       rows_between_caps,
                       most_wealth,
                       scores.data(),
                       uniform.data(),
                       stakes.data(),
                       edges.data(),
                       bets.data(),
                       n_below.mutable_data(),
                       wealth.mutable_data(),
                       totals.mutable_data()};
    {
        py::gil_scoped_release release;
        kernels.bet(task);
    }
    return totals;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
    bind_models(module);
    py::class_<Schedule>(module, "Schedule")
        .def(py::init<int, int, float, float, float, int, float, float, float, float, float, float,
                      int, float>());
    py::class_<GreedySettings>(module, "GreedySettings")
        .def(py::init<int, int, float, int, float, float, float, float>());
    py::class_<BoundSettings>(module, "BoundSettings")
        .def(py::init<int, float, float, float, float>());
    py::class_<SoftmaxRule>(module, "SoftmaxRule").def(py::init<bool, double, double, double>());
    py::class_<Kernels>(module, "Kernels")
        .def("widen_halves", &widen_halves)
        .def("largest_size", &largest_size)
        .def("keyed_sums", &keyed_sums)
        .def("rounded_sums", &rounded_sums)
        .def("coarse_moments", &coarse_moments)
        .def("softmax_scores", &softmax_scores)
        .def("softmax_sets", &softmax_sets)
        .def("topk_score", &topk_score)
        .def("logits", &logits)
        .def("sparse_logits", &sparse_logits)
        .def("gradient", &gradient)
        .def("prune_labels", &prune_labels)
        .def("adaptive", &adaptive)
        .def("greedy", &greedy)
        .def("greedy_sets", &greedy_sets)
        .def("pgd", &pgd)
        .def("prototype", &prototype)
        .def("exact", &exact)
        .def("bet", &bet);
    module.def("supported_kernels", &supported_kernels);
    bind_paths(module);
    bind_quantile_fit(module);
}
