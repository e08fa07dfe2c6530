// The greedy search of one pair; see _search/greedy.py and _search/walk.py. It never runs the head:
// it says what it needs next, so that a caller may serve several walks in one pass.
#pragma once

#include "box.h"
#include "gradient_bounds.h"

namespace senn::SENN_ISA {

// Each round goes like this, until `stage` is kEnded or kStalled:
//   1. If it is kMoving, the caller plans from the gradient of the soft margin at `here`.
//   2. For each of `moves`, the caller sets the logits at its point.
//   3. The caller calls `conclude`.
class Walk {
  public:
    enum Stage { kMoving, kBisecting, kStalled, kEnded };

    // The head's values at some activations, and the label's margins there.
    struct Point {
        Point(Index n_values, int labels) : values(n_values), logits(labels), odds(labels) {}
        Buffer values;  // whatever the caller needs to go on from here
        Buffer logits;
        Buffer odds;  // the rivals' softmax, times `mass`
        float best_rival = 0, hard = 0, soft = 0, rounding = 0, mass = 0;
    };

    struct Move {
        Point* point;
        int concept_index;
        float goal;
        float difference;  // of the feature
    };

    // It narrows the box as concepts move.
    Walk(const PackedModel& model, const Buffer& start, Box& box, const GreedySettings& settings,
         Index n_values)
        : now(model.concepts()),
          model_(model),
          start_(start),
          box_(box),
          settings_(settings),
          needs_sigmoid_(model.sigmoid || model.probability || model.may_hide_sigmoid),
          p_(model.concepts()),
          q_(model.concepts()),
          goals_(model.concepts()),
          gains_(model.concepts()),
          merits_(model.concepts()),
          changed_(kMostMoves * settings.moves) {
        const int most_moves = model.sigmoid ? 1 : model.may_hide_sigmoid ? 3 : 2;
        points_.reserve(1 + most_moves);
        here = &points_.emplace_back(n_values, model.labels());
        for (int k = 0; k < most_moves; ++k)
            moves[k].point = &points_.emplace_back(n_values, model.labels());
    }

    // Call this before the start and the box are loaded with the next row.
    void leave_row() {
        restore();
        is_in_row_ = false;
    }

    SENN_INLINE void begin(int label, const Buffer& logits, StopRadius stop_radius) {
        restore();
        for (int b = 0; !is_in_row_ && b < box_.n_blocks; ++b) move_block(b, blocks(start_)[b]);
        is_in_row_ = true;
        label_ = label;
        stop_radius_ = stop_radius;
        std::copy_n(blocks(logits), blocks_for(model_.labels()), blocks(here->logits));
        find_margin(*here);
        soften(*here);
        spent_ = 0;
        n_rounds_ = 0;
        go_on();
    }

    // A block of the soft margin's gradient by the logits, at `here`.
    SENN_INLINE Floats logit_weights(int b) const {
        const Ints is_own = lane_numbers(Lanes{}) + b * kLanes == label_;
        return is_own ? splat(1) : -1 / here->mass * blocks(here->odds)[b];
    }

    SENN_INLINE void plan(const float* gradient) {
        const float aim = set_gap();
        const Floats* slopes = blocks(gradient);
        if (!model_.sigmoid) {
            add_moves<false>(best_move<false>(slopes, aim));
            if (!model_.may_hide_sigmoid) return;
            for (int b = 0; b < box_.n_blocks; ++b)  // by the outputs of that sigmoid
                blocks(gains_)[b] = slopes[b] / (blocks(p_)[b] * blocks(q_)[b]);
            slopes = blocks(gains_);
        }
        add_moves<true>(best_move<true>(slopes, aim));
    }

    // The same plan, for a linear head.
    SENN_INLINE void plan(GradientBounds& bounds) {
        const float aim = set_gap();
        bounds.load(label_, here->odds, here->mass);
        if (model_.sigmoid) add_moves<true>(best_move_by_bounds<true>(bounds, aim));
        else add_moves<false>(best_move_by_bounds<false>(bounds, aim));
    }

    SENN_INLINE void conclude() {
        if (stage == kBisecting) conclude_bisection();
        else if (n_moves) conclude_moves();
        else stage = kStalled;
    }

    // The radius that another search need not improve on, if this one stalls.
    float good_enough() const { return with_low_bits_cleared(stop_radius_.within, 0); }

    // Takes the result of that other search.
    void end_stall(float found, const Buffer& witness) {
        now = witness;
        has_stalled_ = true;
        end(rounded_up(std::max(found, spent_)));
    }

    int label() const { return label_; }
    bool has_moved() const { return has_moved_; }
    const Buffer& features() const { return model_.sigmoid ? p_ : now; }

    static constexpr int kMostMoves = 3;

    Stage stage = kEnded;
    Point* here;
    Move moves[kMostMoves];
    int n_moves = 0;
    float rounding = 0;  // what the label must lead by, beyond a point's own rounding
    Buffer now;          // the activations at `here`; in the end, the witness
    float radius = 0;    // in the end

  private:
    struct Outcome {
        float price, merit;
        bool wins;
    };

    struct Stride {
        Floats goal, gain;
    };

    struct Plan {
        Floats goal, merit;
    };

    struct Limits {
        int concept_index;
        float low, high;
    };

    SENN_INLINE void end(float result) {
        radius = result;
        stage = kEnded;
    }

    SENN_INLINE void go_on() {
        n_moves = 0;
        if (!(spent_ <= stop_radius_.beyond)) end(kInfinity);
        else stage = n_rounds_++ < settings_.moves ? kMoving : kStalled;
    }

    SENN_INLINE void move_block(int b, Floats activations) {
        blocks(now)[b] = activations;
        if (!needs_sigmoid_) return;
        const SigmoidPair pair = sigmoid_pair(activations);
        blocks(p_)[b] = pair.p;
        blocks(q_)[b] = pair.q;
    }

    SENN_INLINE void set(int j, float activation) {
        const int b = j / kLanes;
        move_block(b, lane_numbers(Lanes{}) == j % kLanes ? splat(activation) : blocks(now)[b]);
    }

    // Undoes the last label's moves.
    SENN_INLINE void restore() {
        while (n_changed_) {
            const auto [j, low, high] = changed_[--n_changed_];
            box_.low[j] = low;
            box_.high[j] = high;
            move_block(j / kLanes, blocks(start_)[j / kLanes]);
        }
        for (int b = 0; has_stalled_ && b < box_.n_blocks; ++b) blocks(now)[b] = blocks(start_)[b];
        has_stalled_ = has_moved_ = false;
    }

    SENN_INLINE Floats rivals_in(const Point& point, int b) const {
        const Ints labels = lane_numbers(Lanes{}) + b * kLanes;
        const Ints is_rival = (labels != label_) & (labels < model_.labels());
        return is_rival ? blocks(point.logits)[b] : splat(-kInfinity);
    }

    SENN_INLINE void find_margin(Point& point) const {
        Floats top = rivals_in(point, 0);
        for (int b = 1; b < blocks_for(model_.labels()); ++b) top = max(top, rivals_in(point, b));
        const float own = point.logits[label_], best = point.best_rival = max_of(top);
        point.hard = own - best;
        point.rounding = 16 * settings_.rounding * (std::abs(own) + std::abs(best));
    }

    SENN_INLINE void soften(Point& point) const {
        Floats mass{};
        for (int b = 0; b < blocks_for(model_.labels()); ++b) {
            const Floats behind = rivals_in(point, b) - point.best_rival;
            mass += blocks(point.odds)[b] = where(behind > -60, exp_negative(behind));
        }
        point.mass = sum_of(mass);
        point.soft = point.hard - log(splat(point.mass))[0];
    }

    // Sets the gain that would make the label win, and returns the one that a move aims at.
    SENN_INLINE float set_gap() {
        gap_ = 4 * (rounding + here->rounding) - std::min(here->hard, 0.0f);
        return gap_ + (here->hard - here->soft) / 2;
    }

    SENN_INLINE void add_move(int j, float goal) {
        Move& move = moves[n_moves++];
        move.concept_index = j;
        move.goal = goal;
        move.difference = model_.sigmoid ? sigmoid(splat(goal))[0] - p_[j] : goal - now[j];
    }

    template <bool kSigmoid>
    SENN_INLINE void add_moves(int j) {
        if (!(merits_[j] > 0)) return;
        changed_[n_changed_++] = {j, box_.low[j], box_.high[j]};
        add_move(j, goals_[j]);
        if (!kSigmoid) add_move(j, now[j] + settings_.short_step * (goals_[j] - now[j]));
    }

    // Lets each concept go as far as would gain `aim` alone, and returns the one of most merit.
    // In two loops, whose shorter chains let the CPU work on more blocks at once.
    template <bool kSigmoid>
    SENN_INLINE int best_move(const Floats* gradient, float aim) {
        Floats *goals = blocks(goals_), *gains = blocks(gains_), *merits = blocks(merits_);
        const int n = box_.n_blocks;
        for (int b = 0; b < n; ++b) {
            const Stride stride = stride_for<kSigmoid>(b, gradient[b], aim);
            goals[b] = stride.goal;
            gains[b] = stride.gain;
        }
        for (int b = 0; b < n; ++b) merits[b] = merit_of(b, {goals[b], gains[b]}, aim);
        return argmax(merits_, model_.concepts());
    }

    // The same choice, from the gradient of only those concepts whose bounds leave them a chance.
    // A steeper gradient in the same direction never has less merit.
    template <bool kSigmoid>
    SENN_NOINLINE int best_move_by_bounds(const GradientBounds& bounds, float aim) {
        // The most that a feature changes for each unit of the ball's space.
        const float rate = kSigmoid == model_.probability ? 1 : kSigmoid ? 0.25f : 1 / kTiny;
        for (int b = 0, n = box_.n_blocks; b < n; ++b)
            blocks(merits_)[b] = (abs(bounds.estimate(b)) + bounds.error(b)) *
                                 (bounds.kSlack * rate) * blocks(box_.inverse_cost)[b];
        const auto plan_for = [&](int j, float gradient) {
            return plan_block<kSigmoid>(j / kLanes, splat(gradient), aim);
        };
        int best = argmax(merits_, model_.concepts());
        float most = plan_for(best, bounds.exact(best)).merit[best % kLanes];
        for (int b = 0, n = box_.n_blocks; b < n; ++b) {
            if (!true_lanes(blocks(merits_)[b] > most)) continue;
            const Floats estimate = bounds.estimate(b), error = bounds.error(b);
            const Floats limit = max(plan_block<kSigmoid>(b, estimate + error, aim).merit,
                                     plan_block<kSigmoid>(b, estimate - error, aim).merit);
            for (unsigned open = true_lanes(bounds.kSlack * limit > most); open; open &= open - 1) {
                const int j = b * kLanes + __builtin_ctz(open);
                const float merit = plan_for(j, bounds.exact(j)).merit[j % kLanes];
                if (merit > most || (merit == most && j < best)) most = merit, best = j;
            }
        }
        const Plan chosen = plan_for(best, bounds.exact_in_order(best));
        goals_[best] = chosen.goal[best % kLanes], merits_[best] = chosen.merit[best % kLanes];
        return best;
    }

    template <bool kSigmoid>
    SENN_INLINE Plan plan_block(int b, Floats gradient, float aim) const {
        const Stride stride = stride_for<kSigmoid>(b, gradient, aim);
        return {stride.goal, merit_of(b, stride, aim)};
    }

    template <bool kSigmoid>
    SENN_INLINE Stride stride_for(int b, Floats gradient, float aim) const {
        const float wanted = settings_.overshoot * aim;
        const Floats from = blocks(now)[b];
        Floats goal, gain;
        if constexpr (kSigmoid) {  // each concept is mirrored so that it rises
            const Ints rises = gradient > 0;
            const Floats p = blocks(p_)[b], q = blocks(q_)[b], slope = abs(gradient);
            const SigmoidPair along{rises ? p : q, rises ? q : p};
            const Floats step = min(wanted / slope, settings_.headroom * along.q);
            const Floats mirrored = shifted(along, step), free = rises ? mirrored : -mirrored;
            goal = box_.clamp_to_limits(b, free), gain = step * slope;
            if (true_lanes((goal != free) & (slope > 0)))
                gain = (sigmoid(rises ? goal : -goal) - along.p) * slope;
        } else {
            goal = box_.clamp_to_limits(b, from + wanted / gradient);
            gain = (goal - from) * gradient;
        }
        return {goal, gain};
    }

    SENN_INLINE Floats merit_of(int b, Stride stride, float aim) const {
        const SigmoidPair start{blocks(p_)[b], blocks(q_)[b]};
        const Floats price = price_of(blocks(box_.cost)[b], blocks(now)[b], stride.goal, start);
        return merit_of(stride.gain, price, aim);
    }

    SENN_INLINE Floats price_of(Floats cost, Floats from, Floats goal, SigmoidPair start) const {
        if (!model_.probability) return cost * abs(goal - from);
        const SigmoidPair end = sigmoid_pair(goal);  // subtract where the sigmoid is small
        return cost * abs(from > 0 ? start.q - end.q : end.p - start.p);
    }

    SENN_INLINE Floats merit_of(Floats gain, Floats price, float gap) const {
        const Floats merit = gain / price * (gain / (gain + settings_.least_share * gap));
        return where((gain > 0) & (merit < kInfinity), merit);
    }

    // Returns the result of a move whose logits have been set. It has no merit yet.
    SENN_INLINE Outcome outcome_of(const Move& move) const {
        const int j = move.concept_index;
        find_margin(*move.point);
        const Floats price = price_of(splat(box_.cost[j]), splat(now[j]), splat(move.goal),
                                      {splat(p_[j]), splat(q_[j])});
        return {price[0], 0, move.point->hard > move.point->rounding + rounding};
    }

    SENN_INLINE Outcome judge(const Move& move) const {
        Outcome outcome = outcome_of(move);
        soften(*move.point);
        const float gain = move.point->soft - here->soft;
        const float counted = outcome.wins ? std::max(gain, gap_) : gain;
        outcome.merit = merit_of(splat(counted), splat(outcome.price), gap_)[0];
        return outcome;
    }

    // Makes the move of most merit, and freezes each concept whose move gains nothing.
    SENN_INLINE void conclude_moves() {
        Move* chosen = nullptr;
        Outcome best{0, 0, false};
        for (Move* move = moves; move < moves + n_moves; ++move) {
            const Outcome outcome = judge(*move);
            const int j = move->concept_index;
            if (outcome.merit == 0 && move->goal != now[j]) box_.low[j] = box_.high[j] = now[j];
            if (outcome.merit > best.merit) {
                chosen = move;
                best = outcome;
            }
        }
        if (!chosen) return go_on();
        const int j = chosen->concept_index;
        if (best.wins) {
            bisection_ = {j, now[j], chosen->goal, spent_, spent_ + best.price, 0};
            return bisect();
        }
        (chosen->goal > now[j] ? box_.low : box_.high)[j] = chosen->goal;  // it never turns back
        rounding += 2 * model_.rounding_scale[j] * std::abs(chosen->difference);
        set(j, chosen->goal);
        spent_ += best.price;
        has_moved_ = true;
        std::swap(here, chosen->point);
        go_on();
    }

    // Shortens the winning move, for as long as that may matter to the caller.
    SENN_INLINE void bisect() {
        const float size = rounded_up(bisection_.winning_size);
        n_moves = 0;
        if (bisection_.n_rounds++ == settings_.bisections || size <= stop_radius_.within ||
            bisection_.losing_size > stop_radius_.beyond) {
            now[bisection_.concept_index] = bisection_.wins;
            return end(size);
        }
        stage = kBisecting;
        add_move(bisection_.concept_index, (bisection_.loses + bisection_.wins) / 2);
    }

    SENN_INLINE void conclude_bisection() {
        const Outcome middle = outcome_of(moves[0]);
        (middle.wins ? bisection_.wins : bisection_.loses) = moves[0].goal;
        (middle.wins ? bisection_.winning_size : bisection_.losing_size) = spent_ + middle.price;
        bisect();
    }

    std::int32_t low_bits() const { return (1 << (24 - settings_.grid_bits)) - 1; }
    float rounded_up(float size) const { return with_low_bits_cleared(size, low_bits()); }
    float with_low_bits_cleared(float size, std::int32_t added) const {
        const std::int32_t bits = (load<std::int32_t>(&size) + added) & ~low_bits();
        return load<float>(&bits);
    }

    struct Bisection {
        int concept_index;
        float loses, wins;  // that concept's activations
        float losing_size, winning_size;
        int n_rounds;
    };

    const PackedModel& model_;
    const Buffer& start_;
    Box& box_;
    const GreedySettings settings_;
    const bool needs_sigmoid_;
    Buffer p_, q_;  // the sigmoid of `now`, and of its negative
    Buffer goals_, gains_, merits_;
    std::vector<Point> points_;
    std::vector<Limits> changed_;
    StopRadius stop_radius_{};
    Bisection bisection_{};
    int label_ = 0, n_changed_ = 0, n_rounds_ = 0;
    float spent_ = 0, gap_ = 0;
    bool is_in_row_ = false, has_moved_ = false, has_stalled_ = false;
};

}  // namespace senn::SENN_ISA
