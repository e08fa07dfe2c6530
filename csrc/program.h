// A layered head as a list of steps; senn_fast/_kernels/program.py says what each computes.
#pragma once

#include "buffers.h"

namespace senn {

// A matrix in panels of 16 columns, each of which is contiguous, so that a product reads it in
// order.
class Panels {
  public:
    static constexpr int kWidth = Buffer::kPadding;

    Panels() = default;
    Panels(const float* values, int rows, int columns, Index row_stride, Index column_stride)
        : rows(rows), columns(columns), values_(rows * Buffer::padded(columns)) {
        for (int i = 0; i < rows; ++i)
            for (int j = 0; j < columns; ++j)
                values_[offset(i, j)] = values[i * row_stride + j * column_stride];
    }
    const float* at(int row, int column) const { return values_.data() + offset(row, column); }

    int rows = 0, columns = 0;

  private:
    Index offset(int row, int column) const {
        return (Index{column / kWidth} * rows + row) * kWidth + column % kWidth;
    }

    Buffer values_;
};

// In the order of OPERATIONS in program.py.
enum class Operation {
    kLinear,
    kPicks,
    kRowLinear,
    kProduct,
    kNormalize,
    kRelu,
    kGelu,
    kTanhGelu,
    kSilu,
    kTanh,
    kSigmoid
};

// Where a value is kept. A fixed one depends on the row's context alone, so no move changes it.
struct Place {
    Index offset = 0;
    int width = 0;  // 0 for an operand that a step lacks
    bool is_fixed = true;

    explicit operator bool() const { return width > 0; }
};

// Consecutive outputs that each pick the next input.
struct Run {
    int output, input, length;
    Index first_factor;
};

struct Step {
    Operation operation;
    Place out, source, addend, factor;
    float number = 0;
    Buffer bias;
    Panels by_input, by_output;
    std::vector<Run> runs;
    Buffer factors;
    bool is_elementwise = false;  // one run, from the first input to the last output
    // An activation's slopes, a normalisation's scale, or the row's own weights.
    Place kept;
    // Whether it is linear in the features, so that a move adds one row of its weights.
    bool is_first_layer = false;
    // Whether a ReLU made its source, and whether one reads its result.
    bool follows_relu = false, precedes_relu = false;
};

// Its values are the features, then the side inputs, then each step's result.
class Program {
  public:
    // The operands are values' numbers, or -1. The arrays may be null.
    struct StepArguments {
        Operation operation;
        int width, source, addend, factor;
        const float *weight, *bias;
        const Index* columns;
        Index weight_size;
        float number;
    };

    Program(int concepts, const std::vector<int>& context_widths) {
        features = add_value(concepts, false);
        for (const int width : context_widths) context.push_back(add_value(width, true));
    }

    void add_step(const StepArguments& given) {
        Step step;
        step.operation = given.operation;
        step.source = place_of(given.source);
        step.addend = place_of(given.addend);
        step.factor = place_of(given.factor);
        step.number = given.number;
        step.bias = given.bias ? Buffer(given.bias, given.width) : Buffer(given.width);

        const bool is_fixed = step.source.is_fixed && step.addend.is_fixed && step.factor.is_fixed;
        const bool is_linear =
            given.operation == Operation::kLinear || given.operation == Operation::kRowLinear;
        step.is_first_layer = is_linear && given.source == 0 && step.addend.is_fixed;
        if (!step.is_first_layer && (given.source == 0 || given.addend == 0 || given.factor == 0))
            rereads_features = true;
        logits = step.out = add_value(given.width, is_fixed);
        add_operands(step, given);
        mark_zeros(step);
        (is_fixed ? fixed_steps : steps).push_back(std::move(step));
    }

    std::vector<Step> fixed_steps, steps;
    Place features, logits;
    std::vector<Place> context;
    Index fixed_size = 0, moving_size = 0;  // the room that a row's values of each kind take
    bool rereads_features = false;          // whether any step does but the first layer

  private:
    Place place_of(int value) const { return value < 0 ? Place{} : places_[value]; }

    Place reserve(Index size, bool is_fixed) {
        Index& used = is_fixed ? fixed_size : moving_size;
        const Place place{used, static_cast<int>(size), is_fixed};
        used += Buffer::padded(size);
        return place;
    }

    Place add_value(int width, bool is_fixed) {
        return places_.emplace_back(reserve(width, is_fixed));
    }

    void add_operands(Step& step, const StepArguments& given) {
        const int inputs = step.source.width, outputs = step.out.width;
        switch (step.operation) {
            case Operation::kLinear:
                step.by_input = Panels(given.weight, inputs, outputs, 1, inputs);
                if (!step.source.is_fixed)
                    step.by_output = Panels(given.weight, outputs, inputs, inputs, 1);
                break;
            case Operation::kRowLinear:
                if (const int gates = step.factor.width; given.weight)
                    step.by_input = Panels(given.weight, gates, outputs, 1, gates);
                step.kept = reserve(Buffer::padded(inputs) * Buffer::padded(outputs), true);
                break;
            case Operation::kPicks:
                add_runs(step, given);
                break;
            case Operation::kProduct:
                break;
            case Operation::kNormalize:
                step.kept = reserve(1, step.out.is_fixed);
                break;
            default:
                step.kept = reserve(outputs, step.out.is_fixed);
        }
    }

    // A ReLU leaves zeros in its result, and in the gradient by all that was summed to its source.
    void mark_zeros(Step& step) {
        const auto maker_of = [&](const Place& place) -> Step* {
            for (Step& earlier : steps)
                if (!place.is_fixed && earlier.out.offset == place.offset) return &earlier;
            return nullptr;
        };
        const auto is_relu = [](const Step* own) {
            return own && own->operation == Operation::kRelu && own->number == 0;
        };
        step.follows_relu = is_relu(maker_of(step.source));
        if (!is_relu(&step)) return;
        for (Step* part = maker_of(step.source); part; part = maker_of(part->addend))
            part->precedes_relu = true;
    }

    static void add_runs(Step& step, const StepArguments& given) {
        std::vector<float> factors;
        for (Index k = 0; k < given.weight_size; ++k) {
            if (given.weight[k] == 0) continue;
            const int output = k % given.width, input = given.columns[k];
            Run* last = step.runs.empty() ? nullptr : &step.runs.back();
            if (last && last->output + last->length == output &&
                last->input + last->length == input)
                ++last->length;
            else step.runs.push_back({output, input, 1, static_cast<Index>(factors.size())});
            factors.push_back(given.weight[k]);
        }
        step.factors = Buffer(factors.data(), factors.size());
        step.is_elementwise =
            step.runs.size() == 1 && step.runs[0].input == 0 && step.runs[0].length == given.width;
    }

    std::vector<Place> places_;
};

}  // namespace senn
