// The paths' part of module.cpp. Their caller, senn_fast/_kernels/native_paths.py, passes
// contiguous arrays of matching shapes.
#pragma once

#include <optional>

#include "bindings.h"
#include "newton/path.h"

namespace senn {

// Its methods take the GIL.
class PythonHost final : public Host {
  public:
    explicit PythonHost(py::function block_axes) : block_axes_(std::move(block_axes)) {}

    BlockAxes block_axes(const double* gram, const Penalty& penalty) const override {
        py::gil_scoped_acquire acquire;
        const Index n = penalty.columns();
        const Input<double> view({n, n}, gram, py::none());
        const py::tuple found =
            block_axes_(view, Input<Index>(penalty.groups(), penalty.sizes.data()));
        const Input<double> curvatures(found[0]), axes(found[1]);
        return {{curvatures.data(), curvatures.data() + curvatures.size()},
                {axes.data(), axes.data() + axes.size()}};
    }

    void check_signals() const override {
        py::gil_scoped_acquire acquire;
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    }

  private:
    py::function block_axes_;
};

inline Penalty make_penalty(const Input<Index>& sizes, bool positive) {
    return {{sizes.data(), sizes.data() + sizes.size()}, positive};
}

// Returns the coefficients, gaps and iterations of each problem at each of `alphas`.
inline py::tuple lasso(const Kernels& kernels, const Input<double>& grams,
                       const Input<double>& linear, const Input<double>& constants,
                       const Input<Index>& sizes, bool positive, const Input<double>& alphas,
                       const Input<double>& start, const Input<double>& tolerances, Index max_iter,
                       py::function block_axes) {
    const Index problems = linear.shape(0), tasks = linear.shape(1), columns = linear.shape(2);
    const int levels = alphas.size();
    const Penalty penalty = make_penalty(sizes, positive);
    const PythonHost host(std::move(block_axes));
    Input<double> coefs({problems, Index{levels}, tasks, columns}), gaps({problems, Index{levels}});
    Input<Index> iterations({problems, Index{levels}});
    {
        py::gil_scoped_release release;
        std::optional<Gram> gram;
        for (Index i = 0, size = tasks * columns; i < problems; ++i) {
            if (i < grams.shape(0))
                gram.emplace(grams.data() + i * columns * columns, penalty, host);
            kernels.make_lasso(*gram, tasks)
                ->solve(
                    {linear.data() + i * size, start.data() + i * size, nullptr,
                     constants.data()[i], alphas.data(), levels, tolerances.data()[i], max_iter},
                    {coefs.mutable_data() + i * levels * size, gaps.mutable_data() + i * levels,
                     iterations.mutable_data() + i * levels});
        }
    }
    return py::make_tuple(coefs, gaps, iterations);
}

// A NewtonPath, with all that it points to.
class BoundNewtonPath {
  public:
    using Pattern = std::optional<std::pair<Input<Index>, Input<int>>>;

    // The first three arrays are all float32 or all float64. With a `pattern`, of each column's
    // start and each entry's row, `columns` holds only the non-zeros.
    BoundNewtonPath(const Kernels& kernels, py::array columns, const py::array& targets,
                    const py::array& weights, Pattern pattern, int family,
                    const Input<Index>& sizes, bool positive, bool fit_intercept, int threads,
                    const Input<double>& start, const NewtonSettings& settings,
                    const StoppingRule& stop, py::function block_axes)
        : columns_(std::move(columns)),
          pattern_(std::move(pattern)),
          glm_{static_cast<Family>(family),
               columns_.itemsize() == sizeof(double),
               columns_.data(),
               targets.data(),
               weights.data(),
               static_cast<int>(weights.shape(0)),
               static_cast<int>(targets.shape(0)),
               static_cast<int>(targets.shape(1)),
               make_penalty(sizes, positive),
               fit_intercept,
               threads,
               compressed_columns()},
          host_(std::move(block_axes)) {
        py::gil_scoped_release release;
        path_.emplace(kernels, glm_, host_, start.data(), settings, stop);
    }

    // Returns the parameters, the rows' losses, the gaps and the number of steps.
    py::tuple solve(double alpha) {
        const Index problems = glm_.problems, tasks = glm_.tasks, rows = glm_.rows;
        py::array row_losses(columns_.dtype(), {problems, rows});
        Index iterations;
        {
            py::gil_scoped_release release;
            iterations = path_->solve(alpha);
            path_->regression().copy_row_losses(row_losses.mutable_data());
        }
        const Iterate& point = path_->point();
        const Input<double> parameters({problems, tasks, Index{point.columns} + 1},
                                       point.parameters.data());
        return py::make_tuple(parameters, row_losses, Input<double>(problems, path_->gaps().data()),
                              iterations);
    }

  private:
    std::optional<CompressedColumns> compressed_columns() const {
        if (!pattern_) return std::nullopt;
        return CompressedColumns{pattern_->first.data(), pattern_->second.data(),
                                 static_cast<const double*>(columns_.data())};
    }

    const py::array columns_;
    const Pattern pattern_;
    const Glm glm_;
    const PythonHost host_;
    std::optional<NewtonPath> path_;
};

// The untyped arrays are all float32 or all float64. The last four are written.
inline void head_pass(const Kernels& kernels, const py::array& values, const py::array& centre,
                      const py::array& weights, const Input<Index>& labels,
                      const Input<Index>& slot_columns, const Input<Index>& sizes,
                      const Input<double>& coefs, int threads, py::array row_losses,
                      std::optional<py::array> means, std::optional<Input<double>> correlations,
                      std::optional<Input<double>> hessians) {
    const HeadPass pass{values.itemsize() == sizeof(double),
                        values.data(),
                        centre.data(),
                        weights.data(),
                        labels.data(),
                        slot_columns.data(),
                        sizes.data(),
                        coefs.data(),
                        values.shape(0),
                        static_cast<int>(values.shape(1)),
                        static_cast<int>(coefs.shape(0)),
                        static_cast<int>(coefs.shape(1)),
                        threads};
    const HeadSums sums{row_losses.mutable_data(), means ? means->mutable_data() : nullptr,
                        correlations ? correlations->mutable_data() : nullptr,
                        hessians ? hessians->mutable_data() : nullptr};
    py::gil_scoped_release release;
    kernels.head_pass(pass, sums);
}

inline void bind_paths(py::module_& module) {
    module.def("head_pass", &head_pass);
    module.def("lasso", &lasso);
    py::class_<NewtonSettings>(module, "NewtonSettings").def(py::init<double, int, int, int>());
    py::class_<StoppingRule>(module, "StoppingRule")
        .def(py::init<double, Index, double, Index, double>());
    py::class_<BoundNewtonPath>(module, "NewtonPath")
        .def(py::init<const Kernels&, py::array, const py::array&, const py::array&,
                      BoundNewtonPath::Pattern, int, const Input<Index>&, bool, bool, int,
                      const Input<double>&, const NewtonSettings&, const StoppingRule&,
                      py::function>())
        .def("solve", &BoundNewtonPath::solve);
}

}  // namespace senn
