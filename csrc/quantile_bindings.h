// The Python bindings of quantile regression.
#pragma once

#include "bindings.h"
#include "quantile_fit.h"

namespace senn {

inline std::optional<QuantileFit> quantile_fit(const Kernels& kernels,
                                               const Input<std::uint8_t>& bits, int columns,
                                               const Input<double>& scores,
                                               const Input<double>& untied, double alpha) {
    const BitRows rows{bits.data(), bits.shape(0), columns};
    const QuantileProblem problem{rows, scores.data(), untied.data(), alpha};
    py::gil_scoped_release release;
    QuantileFit fit;
    if (!kernels.quantile_fit(problem, fit)) return std::nullopt;
    return fit;
}

inline Input<double> quantile_thresholds(const Kernels& kernels, const QuantileFit& fit,
                                         const Input<std::uint8_t>& bits, double dual) {
    const BitRows rows{bits.data(), bits.shape(0), fit.columns};
    Input<double> thresholds(rows.count);
    double* const out = thresholds.mutable_data();
    {
        py::gil_scoped_release release;
        kernels.quantile_thresholds(fit, rows, dual, out);
    }
    return thresholds;
}

inline void bind_quantile_fit(py::module_& module) {
    py::class_<QuantileFit>(module, "QuantileFit");
    module.def("quantile_fit", &quantile_fit);
    module.def("quantile_thresholds", &quantile_thresholds);
}

}  // namespace senn
