// Each step of a layered head, forward and backward, at several points at once.
#pragma once

#include "activations.h"
#include "doubles.h"
#include "panel_product.h"

namespace senn::SENN_ISA {

// The values of all steps at one point. Their padding is finite, and that of the adjoints is 0.
struct Frame {
    float* at(const Place& place) const { return (place.is_fixed ? fixed : moving) + place.offset; }
    // The gradient by a value that is not fixed.
    float* adjoint(const Place& place) const { return adjoints + place.offset; }
    const float* base_of(const Step& step) const {
        return step.addend ? at(step.addend) : step.bias.data();
    }

    float *fixed, *moving, *adjoints;
};

using Frames = std::vector<Frame>;

SENN_INLINE void copy_blocks(const float* from, int size, float* to) {
    for (int b = 0, n = blocks_for(size); b < n; ++b)
        blocks(to)[b] = blocks(from)[b], keep_scalar();
}

// out += a * b, on arrays that need be neither aligned nor padded.
SENN_INLINE void add_products(const float* a, const float* b, int size, float* out) {
    int i = 0;
    for (; i + kLanes <= size; i += kLanes) {
        const Floats sum = load<Floats>(out + i) + load<Floats>(a + i) * load<Floats>(b + i);
        std::memcpy(out + i, &sum, sizeof sum);
    }
    for (; i < size; ++i) out[i] += a[i] * b[i], keep_scalar();
}

// The row's own weights from one input of a kRowLinear step.
SENN_INLINE float* row_weights(const Step& step, const Frame& frame, int input) {
    return frame.at(step.kept) + input * Buffer::padded(step.out.width);
}

inline void make_row_weights(const Step& step, const Frames& frames) {
    const int inputs = step.source.width, depth = step.factor.width / inputs;
    for (int j = 0; j < inputs; ++j) {
        PanelProduct product(step.by_input, j * depth, depth);
        for (const Frame& frame : frames) {
            const float* gates = frame.at(step.factor) + j * depth;
            float* weights = row_weights(step, frame, j);
            if (step.by_input.rows) product.add_row(gates, step.bias.data(), weights);
            else copy_short(gates, depth, weights);
        }
        product.finish();
    }
}

inline void row_linear_forward(const Step& step, const Frame& frame) {
    const float* inputs = frame.at(step.source);
    for (int b = 0; b < blocks_for(step.out.width); ++b) {
        Floats sums[4]{blocks(frame.base_of(step))[b]};  // for shorter chains
        int j = 0;
        for (; j + 4 <= step.source.width; j += 4)
#pragma GCC unroll 4
            for (int k = 0; k < 4; ++k)
                sums[k] += inputs[j + k] * blocks(row_weights(step, frame, j + k))[b];
        for (; j < step.source.width; ++j)
            sums[0] += inputs[j] * blocks(row_weights(step, frame, j))[b];
        blocks(frame.at(step.out))[b] = sums[0] + sums[1] + (sums[2] + sums[3]);
    }
}

inline void row_linear_backward(const Step& step, const Frame& frame) {
    const Floats* by_output = blocks(frame.adjoint(step.out));
    Floats* by_input = blocks(frame.adjoint(step.source));
    const Index stride = Buffer::padded(step.out.width) / kLanes;
    for (int block = 0, n = blocks_for(step.out.width); block < blocks_for(step.source.width);
         ++block) {
        const Floats* weights = blocks(row_weights(step, frame, block * kLanes));
        Floats sums[kLanes]{};
        for (int b = 0; b < n; ++b)
#pragma GCC unroll 16
            for (int k = 0; k < kLanes; ++k) sums[k] += weights[k * stride + b] * by_output[b];
        by_input[block] += sums_of(sums, Lanes{});
    }
}

SENN_INLINE Floats without_padding(Floats values, int block, int width) {
    return where(lane_numbers(Lanes{}) + block * kLanes < width, values);
}

inline void normalize_forward(const Step& step, const Frame& frame) {
    const int width = step.out.width, n = blocks_for(width);
    const Floats* inputs = blocks(frame.at(step.source));
    Floats *out = blocks(frame.at(step.out)), sums{};
    for (int b = 0; b < n - 1; ++b) sums += inputs[b];
    const float mean = sum_of(sums + without_padding(inputs[n - 1], n - 1, width)) / width;
    const Floats last = without_padding(inputs[n - 1] - mean, n - 1, width);
    Floats squares = last * last;
    for (int b = 0; b < n - 1; ++b) squares += (inputs[b] - mean) * (inputs[b] - mean);
    const float scale = 1 / std::sqrt(sum_of(squares) / width + step.number);
    for (int b = 0; b < n - 1; ++b) out[b] = (inputs[b] - mean) * scale;
    out[n - 1] = last * scale;
    *frame.at(step.kept) = scale;
}

inline void normalize_backward(const Step& step, const Frame& frame) {
    const int width = step.out.width, n = blocks_for(width);
    const Floats *out = blocks(frame.at(step.out)), *by_output = blocks(frame.adjoint(step.out));
    Floats *by_input = blocks(frame.adjoint(step.source)), sums{}, products{};
    for (int b = 0; b < n; ++b) {
        sums += by_output[b];
        products += by_output[b] * out[b];
    }
    const float mean = sum_of(sums) / width, along = sum_of(products) / width;
    const float scale = *frame.at(step.kept);
    for (int b = 0; b < n; ++b)
        by_input[b] += scale * without_padding(by_output[b] - mean - along * out[b], b, width);
}

SENN_INLINE void picks_forward(const Step& step, const Frame& frame) {
    const float *source = frame.at(step.source), *base = frame.base_of(step);
    float* out = frame.at(step.out);
    if (step.is_elementwise) {
        const Floats* factors = blocks(step.factors);
        for (int b = 0, n = blocks_for(step.out.width); b < n; ++b)
            blocks(out)[b] = blocks(base)[b] + factors[b] * blocks(source)[b];
        return;
    }
    copy_blocks(base, step.out.width, out);
    for (const Run& run : step.runs)
        add_products(step.factors.data() + run.first_factor, source + run.input, run.length,
                     out + run.output);
}

template <Activated kFunction(Floats)>
SENN_INLINE void activate(const Step& step, const Frame& frame) {
    const Floats* inputs = blocks(frame.at(step.source));
    Floats *out = blocks(frame.at(step.out)), *slopes = blocks(frame.at(step.kept));
    for (int b = 0, n = blocks_for(step.out.width); b < n; ++b) {
        const Activated result = kFunction(inputs[b]);
        out[b] = result.value;
        slopes[b] = result.slope;
    }
}

// For every step but a linear one, which takes several frames together.
SENN_INLINE void forward_in_frame(const Step& step, const Frame& frame) {
    const float* source = frame.at(step.source);
    float* out = frame.at(step.out);
    const int n = blocks_for(step.out.width);
    switch (step.operation) {
        case Operation::kPicks:
            return picks_forward(step, frame);
        case Operation::kProduct:
            for (int b = 0; b < n; ++b)
                blocks(out)[b] = blocks(source)[b] * blocks(frame.at(step.factor))[b];
            return;
        case Operation::kRelu:
            for (int b = 0; b < n; ++b) {
                const Activated result = leaky_relu(blocks(source)[b], step.number);
                blocks(out)[b] = result.value;
                blocks(frame.at(step.kept))[b] = result.slope;
            }
            return;
        case Operation::kRowLinear:
            return row_linear_forward(step, frame);
        case Operation::kNormalize:
            return normalize_forward(step, frame);
        case Operation::kGelu:
            return activate<gelu>(step, frame);
        case Operation::kTanhGelu:
            return activate<tanh_gelu>(step, frame);
        case Operation::kSilu:
            return activate<silu>(step, frame);
        case Operation::kTanh:
            return activate<hyperbolic_tangent>(step, frame);
        case Operation::kSigmoid:
            return activate<logistic>(step, frame);
        case Operation::kLinear:
            return;
    }
}

// Never inlined, and nor is the next: every kernel must round a step the same way.
SENN_NOINLINE void step_forward(const Step& step, const Frames& frames) {
    if (step.operation == Operation::kLinear) {
        PanelProduct product(step.by_input, step.follows_relu);
        for (const Frame& frame : frames)
            product.add_row(frame.at(step.source), frame.base_of(step), frame.at(step.out));
        product.finish();
    } else {
        for (const Frame frame : frames) forward_in_frame(step, frame);
    }
}

// Adds the step's part of the gradient by `operand`, whose slopes are given.
SENN_INLINE void pass_back(const Step& step, const Frame& frame, const Place& operand,
                           const Place& slopes) {
    if (!operand.is_fixed)
        add_products(frame.adjoint(step.out), frame.at(slopes), blocks_for(operand.width) * kLanes,
                     frame.adjoint(operand));
}

SENN_INLINE void backward_in_frame(const Step& step, const Frame& frame) {
    switch (step.operation) {
        case Operation::kPicks:
            if (step.source.is_fixed) return;
            for (const Run& run : step.runs)
                add_products(step.factors.data() + run.first_factor,
                             frame.adjoint(step.out) + run.output, run.length,
                             frame.adjoint(step.source) + run.input);
            return;
        case Operation::kProduct:
            pass_back(step, frame, step.source, step.factor);
            pass_back(step, frame, step.factor, step.source);
            return;
        case Operation::kRowLinear:
            return row_linear_backward(step, frame);
        case Operation::kNormalize:
            return normalize_backward(step, frame);
        default:
            return pass_back(step, frame, step.source, step.kept);
    }
}

SENN_NOINLINE void step_backward(const Step& step, const Frames& frames) {
    if (step.operation != Operation::kLinear) {
        for (const Frame frame : frames) backward_in_frame(step, frame);
    } else if (!step.source.is_fixed) {
        PanelProduct product(step.by_output, step.precedes_relu);
        for (const Frame& frame : frames) {
            float* by_input = frame.adjoint(step.source);
            product.add_row(frame.adjoint(step.out), by_input, by_input);
        }
        product.finish();
    }
    if (step.addend.is_fixed) return;
    for (const Frame frame : frames)
        for (int b = 0, n = blocks_for(step.out.width); b < n; ++b)
            blocks(frame.adjoint(step.addend))[b] += blocks(frame.adjoint(step.out))[b];
}

}  // namespace senn::SENN_ISA
