// Passes through a layered head. They take several points at once, since a wide layer takes longer
// to read than to multiply by one of them. No point's result depends on the others.
#pragma once

#include "steps.h"

namespace senn::SENN_ISA {

// A layered head's values at one row, and room for a gradient at any change of that row.
class LayeredRow {
  public:
    explicit LayeredRow(const PackedModel& model)
        : model_(model),
          program_(*model.program),
          fixed_(program_.fixed_size),
          start_(program_.moving_size),
          adjoints_(program_.moving_size) {}

    // Copies a row in. `forward_from_rows` then computes its values.
    void load(const float* activations, Index row) {
        const Frame frame = start();
        float* features = frame.at(program_.features);
        copy_short(activations, model_.concepts(), features);
        for (int b = 0; model_.sigmoid && b < blocks_for(model_.concepts()); ++b)
            blocks(features)[b] = sigmoid(blocks(features)[b]);
        for (size_t i = 0; i < program_.context.size(); ++i) {
            const Place& place = program_.context[i];
            std::copy_n(model_.context[i] + row * place.width, place.width, frame.at(place));
        }
    }

    Frame start() { return frame_with(start_); }
    Frame frame_with(Buffer& values) { return {fixed_.data(), values.data(), adjoints_.data()}; }

    // Sets the features and the first layer of `to`, which may be `from`, after one move.
    SENN_NOINLINE void move(const Frame& from, int j, float difference, const Frame& to) const {
        if (program_.rereads_features) {
            copy_blocks(from.at(program_.features), model_.concepts(), to.at(program_.features));
            to.at(program_.features)[j] += difference;
        }
        for (const Step& step : program_.steps)
            if (step.is_first_layer) move_first_layer(step, from, j, difference, to);
    }

    // Returns where to put the weights of the logits, whose sum is to be differentiated.
    float* begin_gradient() {
        adjoints_.clear();
        return start().adjoint(program_.logits);
    }
    const float* gradient() const { return adjoints_.data() + program_.features.offset; }

    // How far the logits may be off; see BaseHead.rounding in _heads/base.py.
    float rounding(const Buffer& logits, const Buffer& features) const {
        const int labels = model_.labels();
        Floats top = splat(-kInfinity), largest{}, terms{};
        for (int b = 0; b < blocks_for(labels); ++b) top = max(top, blocks(logits)[b]);
        const float least = max_of(top) - model_.mask_gap;
        for (int b = 0; b < blocks_for(labels); ++b) {
            const Floats own = without_padding(blocks(logits)[b], b, labels);
            largest = max(largest, where(own >= least, abs(own)));
        }
        for (int b = 0; b < blocks_for(model_.concepts()); ++b)
            terms += abs(blocks(gradient())[b] * blocks(features)[b]);
        return 16 * model_.relative_rounding * (max_of(largest) + sum_of(terms));
    }

    // Copies a frame's logits out, padded with -inf.
    void read_logits(const Frame& frame, Buffer& logits) const {
        const Floats* own = blocks(frame.at(program_.logits));
        for (int b = 0; b < blocks_for(model_.labels()); ++b) {
            const Ints is_label = lane_numbers(Lanes{}) + b * kLanes < model_.labels();
            blocks(logits)[b] = is_label ? own[b] : splat(-kInfinity);
        }
    }

  private:
    SENN_INLINE void move_first_layer(const Step& step, const Frame& from, int j, float difference,
                                      const Frame& to) const {
        const Floats* before = blocks(from.at(step.out));
        Floats* after = blocks(to.at(step.out));
        const bool is_shared = step.operation == Operation::kLinear;
        for (int b = 0, n = blocks_for(step.out.width); b < n; ++b) {
            const float* weights = is_shared ? step.by_input.at(j, b * kLanes)
                                             : row_weights(step, from, j) + b * kLanes;
            after[b] = before[b] + difference * *blocks(weights);
        }
    }

    const PackedModel& model_;
    const Program& program_;
    Buffer fixed_, start_, adjoints_;
};

// Computes all values of rows that have just been loaded.
inline void forward_from_rows(const Program& program, const Frames& frames) {
    for (const auto* steps : {&program.fixed_steps, &program.steps})
        for (const Step& step : *steps) {
            if (step.operation == Operation::kRowLinear) make_row_weights(step, frames);
            step_forward(step, frames);
        }
}

// Computes what `LayeredRow::move` has left.
inline void forward_from_moves(const Program& program, const Frames& frames) {
    for (const Step& step : program.steps)
        if (!step.is_first_layer) step_forward(step, frames);
}

inline void backward_to_features(const Program& program, const Frames& frames) {
    for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step)
        step_backward(*step, frames);
}

// Calls `use(rows, frames, first)` on a few rows at a time, once their values are computed.
template <class Use>
void for_each_tile(const PackedModel& model, const float* activations, Index count, Use use) {
    const Index size = std::min<Index>(count, PanelProduct::kTileRows);
    std::vector<LayeredRow> rows(size, LayeredRow(model));
    Frames frames;
    for (Index first = 0; first < count; first += size) {
        frames.clear();
        for (Index i = first; i < std::min(first + size, count); ++i) {
            rows[i - first].load(activations + i * model.concepts(), i);
            frames.push_back(rows[i - first].start());
        }
        forward_from_rows(*model.program, frames);
        use(rows, frames, first);
    }
}

void layered_logits(const PackedModel& model, const float* activations, Index count, float* out) {
    const int labels = model.labels();
    for_each_tile(model, activations, count, [&](auto&, const Frames& frames, Index first) {
        for (size_t i = 0; i < frames.size(); ++i)
            std::copy_n(frames[i].at(model.program->logits), labels, out + (first + i) * labels);
    });
}

void layered_gradient(const PackedModel& model, const float* activations, const float* weights,
                      Index count, float* out) {
    const int concepts = model.concepts(), labels = model.labels();
    for_each_tile(model, activations, count, [&](auto& rows, const Frames& frames, Index first) {
        for (size_t i = 0; i < frames.size(); ++i)
            std::copy_n(weights + (first + i) * labels, labels, rows[i].begin_gradient());
        backward_to_features(*model.program, frames);
        for (size_t i = 0; i < frames.size(); ++i)
            std::copy_n(rows[i].gradient(), concepts, out + (first + i) * concepts);
    });
}

}  // namespace senn::SENN_ISA
