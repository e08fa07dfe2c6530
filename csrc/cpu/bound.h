// Proves labels unreachable within a radius; see reference/bound.py. With a hidden layer, an
// interval for each unit first settles most labels at a fraction of the cost.
#pragma once

#include "network.h"
#include "vertices.h"

namespace senn::SENN_ISA {

class Bound {
  public:
    Bound(const Model& model, float radius, int rivals, float slack)
        : network(model),
          model_(model),
          box_(model, network.start),
          radius_(radius * (1 + slack)),
          slack_(slack),
          rival_weights_(std::min(rivals, model.labels()), model.layers.back().by_output.columns),
          rival_logits_(rival_weights_.rows),
          rise_(model.concepts()),
          fall_(model.concepts()),
          rise_gain_(model.concepts()),
          fall_gain_(model.concepts()),
          unit_rise_(model.units()),
          unit_fall_(model.units()),
          output_rise_(model.units()),
          output_fall_(model.units()),
          linear_(model.concepts()),
          unranked_(model.labels()),
          straight_(model.units()),
          bent_(model.units()) {}

    void load(const Rows& source, Index row, const FirstLayer& first) {
        network.load(source.activations + row * model_.concepts(), &first);
        box_.load(source, row);
        const bool rise_differs = rise_.load(model_, network.start, box_, radius_, 1);
        const bool fall_differs = fall_.load(model_, network.start, box_, radius_, -1);
        if (model_.has_hidden()) {
            if (rise_differs || fall_differs) bound_unit_inputs();
            for (int b = 0; b < blocks_for(model_.units()); ++b) {
                const Floats input = blocks(network.inputs)[b];
                blocks(output_rise_)[b] = relu_change(input, blocks(unit_rise_)[b]);
                blocks(output_fall_)[b] = relu_change(input, blocks(unit_fall_)[b]);
            }
        }
        longest_ = std::max(rise_.longest, fall_.longest);
        leader_ = argmax(network.logits, model_.labels());
        has_rivals_ = false;
    }

    SENN_INLINE bool rules_out(int label) {
        if (label == leader_) return false;
        if (!model_.has_hidden()) {  // the two largest weights settle most labels of a wide head
            const Buffer& largest = model_.layers[0].largest;
            const float gain = (largest[label] + largest[leader_]) * longest_;
            if (gain < gap_to(network.logits[leader_], label)) return true;
        }
        if (!has_rivals_) average_rivals();
        for (int rival = 0; rival < rival_weights_.rows; ++rival) {
            const float gap = gap_to(rival_logits_[rival], label);
            if (!(gap > 0)) return false;
            const Floats* own = blocks(model_.layers.back().by_output.row(label));
            const Floats* other = blocks(rival_weights_.row(rival));
            if (model_.has_hidden() && interval_gain(own, other) < gap) return true;
            const float largest =
                model_.has_hidden() ? hidden_gains(own, other) : linear_gains(own, other);
            if (largest < gap || knapsack_falls_short(gap)) return true;
        }
        return false;
    }

    Network network;

  private:
    SENN_INLINE float gap_to(float rival, int label) const {
        return (rival - network.logits[label] - 4 * network.rounding) * (1 - slack_);
    }

    template <class Input>
    static SENN_INLINE Floats relu_change(Input input, Floats shift) {
        const Floats at = input - Floats{};
        return max(shift + min(at, 0.0f), -max(at, 0.0f));
    }

    // Rival i is the mean of the row's i + 1 leading labels.
    void average_rivals() {
        has_rivals_ = true;
        unranked_ = network.logits;
        for (int i = 0; i < rival_weights_.rows; ++i) {
            const int label = argmax(unranked_, model_.labels()), before = std::max(i - 1, 0);
            const float part = 1.0f / (i + 1), rest = 1 - part;
            rival_logits_[i] = part * unranked_[label] + rest * rival_logits_[before];
            const Floats* weights = blocks(model_.layers.back().by_output.row(label));
            for (int b = 0; b < blocks_for(rival_weights_.columns); ++b)
                blocks(rival_weights_.row(i))[b] =
                    part * weights[b] + rest * blocks(rival_weights_.row(before))[b];
            unranked_[label] = -kInfinity;
        }
    }

    // How far each hidden unit's input can rise and fall.
    void bound_unit_inputs() {
        for (int b = 0; b < blocks_for(model_.units()); ++b) {
            Floats highs[2]{}, lows[2]{};  // one of each per direction, for shorter chains
            for (int j = 0; j < model_.concepts(); ++j) {
                const Floats weight = blocks(model_.layers[0].by_input.row(j))[b];
                const Floats raised = rise_.length[j] * weight, lowered = fall_.length[j] * weight;
                highs[0] = max(highs[0], raised);
                lows[0] = min(lows[0], raised);
                highs[1] = max(highs[1], lowered);
                lows[1] = min(lows[1], lowered);
            }
            blocks(unit_rise_)[b] = max(highs[0], -lows[1]);
            blocks(unit_fall_)[b] = min(lows[0], -highs[1]);
        }
    }

    SENN_INLINE float interval_gain(const Floats* own, const Floats* other) const {
        Floats gain{};
        for (int b = 0; b < blocks_for(model_.units()); ++b) {
            const Floats advantage = own[b] - other[b];
            gain += max(advantage * blocks(output_rise_)[b], advantage * blocks(output_fall_)[b]);
        }
        return sum_of(gain);
    }

    // These two set each vertex's gain, and return the largest.
    SENN_INLINE float linear_gains(const Floats* own, const Floats* other) {
        const Floats *rise = blocks(rise_.length), *fall = blocks(fall_.length);
        Floats *rise_gain = blocks(rise_gain_), *fall_gain = blocks(fall_gain_), largest{};
        for (int b = 0, n = box_.n_blocks; b < n; ++b) {
            rise_gain[b] = (own[b] - other[b]) * rise[b];
            fall_gain[b] = (other[b] - own[b]) * fall[b];
            largest = max(largest, max(rise_gain[b], fall_gain[b]));
        }
        return max_of(largest);
    }

    float hidden_gains(const Floats* own, const Floats* other) {
        // Units that help the label and may switch stay bent; the other active ones are straight.
        straight_.clear();
        bent_.clear();
        for (int b = 0; b < blocks_for(model_.units()); ++b) {
            const Floats advantage = own[b] - other[b], input = blocks(network.inputs)[b];
            const Ints bends = (advantage > 0) & (input + blocks(unit_rise_)[b] > 0) &
                               (input + blocks(unit_fall_)[b] < 0);
            bent_.add_block(b, where(bends, advantage));
            straight_.add_block(b, where(~bends & (input > 0), advantage));
        }
        const Matrix& weights = model_.layers[0].by_output;
        straight_.combine(weights, nullptr, linear_);

        const int n = box_.n_blocks;
        const Floats *rise = blocks(rise_.length), *fall = blocks(fall_.length);
        Floats *rise_gain = blocks(rise_gain_), *fall_gain = blocks(fall_gain_), largest{};
        for (int b = 0; b < n; ++b) {
            rise_gain[b] = blocks(linear_)[b] * rise[b];
            fall_gain[b] = -blocks(linear_)[b] * fall[b];
        }
        for (int i = 0; i < bent_.size(); ++i) {
            const Floats* weight = blocks(weights.row(bent_.row(i)));
            const float advantage = bent_.factor(i), input = network.inputs[bent_.row(i)];
            for (int b = 0; b < n; ++b) {
                rise_gain[b] += advantage * relu_change(input, weight[b] * rise[b]);
                fall_gain[b] += advantage * relu_change(input, -weight[b] * fall[b]);
            }
        }
        for (int b = 0; b < n; ++b) largest = max(largest, max(rise_gain[b], fall_gain[b]));
        return max_of(largest);
    }

    // Any price p >= 0 bounds the knapsack by p + sum share * max(gain - p, 0). That is convex in
    // p, and falls for as long as the shares of the gains above p sum to more than 1.
    bool knapsack_falls_short(float gap) const {
        float price = gap / 2;
        for (float step = gap / 4; step > gap / 256; step /= 2) {
            Floats values{}, shares{};
            for (int b = 0; b < box_.n_blocks; ++b) {
                const Floats rise = blocks(rise_gain_)[b] - price,
                             fall = blocks(fall_gain_)[b] - price;
                const Floats rise_share = where(rise > 0, blocks(rise_.share)[b]);
                const Floats fall_share = where(fall > 0, blocks(fall_.share)[b]);
                values += rise_share * rise + fall_share * fall;
                shares += rise_share + fall_share;
            }
            const float value = sum_of(values), share = sum_of(shares);
            if (price + value < gap) return true;
            // Those gains, scaled down to fit, are a mix: if it closes the gap, no price can help.
            if (value + price * share >= gap * std::max(share, 1.0f)) return false;
            price += share > 1 ? step : -step;
        }
        return false;
    }

    const Model& model_;
    Box box_;
    const float radius_, slack_;
    Matrix rival_weights_;
    Buffer rival_logits_;
    Vertices rise_, fall_;
    Buffer rise_gain_, fall_gain_;
    Buffer unit_rise_, unit_fall_, output_rise_, output_fall_;
    Buffer linear_, unranked_;
    Terms straight_, bent_;
    float longest_ = 0;
    int leader_ = 0;
    bool has_rivals_ = false;
};

void screen(const Model& model, const Rows& rows, float radius, int rivals, float slack,
            float* logits, bool* ruled_out) {
    Bound bound(model, radius, rivals, slack);
    const int labels = model.labels();
    FirstLayer first(model, rows.activations, rows.count);
    for (Index i = 0; i < rows.count; ++i) {
        first.advance(i);
        bound.load(rows, i, first);
        std::copy_n(bound.network.logits.data(), labels, logits + i * labels);
        for (int m = 0; m < labels; ++m) ruled_out[i * labels + m] = bound.rules_out(m);
    }
}

}  // namespace senn::SENN_ISA
