// Packs each kind of head for the search kernels. senn_fast/_kernels/ has checked all shapes.
#pragma once

#include "bindings.h"
#include "kernels.h"

namespace senn::model_bindings {

using Floats = Input<float>;

// What _limits returns, in senn_fast/_kernels/native.py.
using Limits = std::tuple<bool, bool, Floats, Floats, float, float>;

// The operation, the width, the source, the addend, the factor, three arrays and the number.
using StepFields = std::tuple<int, int, int, int, int, std::optional<Floats>, std::optional<Floats>,
                              std::optional<Input<Index>>, float>;

inline PackedModel without_weights(const Limits& limits, int labels) {
    const auto& [sigmoid, probability, low, high, relative_rounding, mask_gap] = limits;
    PackedModel model;
    model.n_concepts = low.size();
    model.n_labels = labels;
    model.sigmoid = sigmoid;
    model.probability = probability;
    // The padding's limits are 0, like its activations, so that it never moves.
    model.low = Buffer(low.data(), low.size());
    model.high = Buffer(high.data(), high.size());
    for (Index j = 0; j < low.size(); ++j)
        if (model.low[j] != -kInfinity || model.high[j] != kInfinity) model.is_unbounded = false;
    model.relative_rounding = relative_rounding;
    model.mask_gap = mask_gap;
    model.rounding_scale = Buffer(low.size());
    return model;
}

inline PackedModel fused_model(const Limits& limits, const std::vector<Floats>& weights,
                               const std::vector<Floats>& biases, const Floats& rounding_scale,
                               float rounding_offset) {
    PackedModel model = without_weights(limits, biases.back().size());
    for (size_t i = 0; i < weights.size(); ++i)
        model.layers.emplace_back(weights[i].data(), biases[i].data(), weights[i].shape(0),
                                  weights[i].shape(1));
    model.n_units = biases.front().size();
    model.steepest = steepest_gains(model.layers);
    model.rounding_scale = Buffer(rounding_scale.data(), rounding_scale.size());
    model.rounding_offset = rounding_offset;
    return model;
}

// It points into `theta`, which is (rows, concepts, labels), and into `bias`.
inline PackedModel per_row_model(const Limits& limits, const Floats& theta, const Floats& bias) {
    PackedModel model = without_weights(limits, theta.shape(2));
    model.layers.emplace_back(model.labels(), model.concepts());
    model.n_units = model.labels();
    model.row_weights = theta.data();
    model.row_biases = bias.data();
    return model;
}

inline PackedModel layered_model(const Limits& limits, const std::vector<int>& context_widths,
                                 const std::vector<StepFields>& steps, bool may_hide_sigmoid) {
    PackedModel model = without_weights(limits, std::get<1>(steps.back()));
    auto program = std::make_shared<Program>(model.concepts(), context_widths);
    for (const auto& [operation, width, source, addend, factor, weight, bias, columns, number] :
         steps)
        program->add_step({static_cast<Operation>(operation), width, source, addend, factor,
                           weight ? weight->data() : nullptr, bias ? bias->data() : nullptr,
                           columns ? columns->data() : nullptr, weight ? weight->size() : 0,
                           number});
    model.program = std::move(program);
    model.may_hide_sigmoid = may_hide_sigmoid;
    return model;
}

// The copy shares its program, and points into the arrays.
inline PackedModel with_context(PackedModel model, const std::vector<Floats>& context) {
    for (const Floats& values : context) model.context.push_back(values.data());
    return model;
}

}  // namespace senn::model_bindings

inline void bind_models(py::module_& module) {
    using namespace senn::model_bindings;
    py::class_<senn::PackedModel>(module, "PackedModel")
        .def("with_context", &with_context, py::arg("context").noconvert(), py::keep_alive<0, 2>());
    module.def("fused_model", &fused_model);
    module.def("per_row_model", &per_row_model, py::arg("limits"), py::arg("theta").noconvert(),
               py::arg("bias").noconvert(), py::keep_alive<0, 2>(), py::keep_alive<0, 3>());
    module.def("layered_model", &layered_model);
}
