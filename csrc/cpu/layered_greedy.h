// The greedy search on a layered head. Several rows walk side by side, and share each pass.
#pragma once

#include "patience.h"
#include "stalls.h"

namespace senn::SENN_ISA {

class LayeredGreedy {
  public:
    // Goes through the labels of one row after another.
    struct Walker {
        Walker(const PackedModel& model, const GreedySettings& settings, int number)
            : number(number),
              values(model),
              start(model.concepts()),
              logits(model.labels()),
              box(model, start),
              walk(model, start, box, settings, model.program->moving_size) {}

        Frame here() {
            return walk.has_moved() ? values.frame_with(walk.here->values) : values.start();
        }

        const int number;
        Index item = 0, row = 0;  // its row's place among those of the task, and in the source
        LayeredRow values;
        Buffer start, logits;  // of the row
        Box box;
        Walk walk;
    };

    static constexpr int kWalkers = 2 * PanelProduct::kTileRows;
    static constexpr int kNoLabel = -1;

    LayeredGreedy(const PackedModel& model, const Rows& source, const GreedySettings& settings,
                  const Schedule& schedule, Index n_items)
        : model_(model), source_(source), n_items_(n_items), stalls_(model, schedule) {
        for (int i = 0; i < std::min<Index>(n_items, kWalkers); ++i) {
            walkers_.push_back(std::make_unique<Walker>(model, settings, i));
            idle_.push_back(walkers_.back().get());
        }
        frames_.reserve(walkers_.size() * Walk::kMostMoves);
    }

    // The task gives each item's `row`, its `first_label`, after each walk its `next_label`, and
    // the `stop_radius` of the label that it gave last.
    template <class Task>
    void run(Task& task) {
        for (Index item = 0; item < n_items_ || !busy_.empty();) {
            // Rows come in a tile at a time, to share their first pass too.
            if (item < n_items_ && (idle_.size() >= PanelProduct::kTileRows || busy_.empty())) {
                loaded_.clear();
                for (; item < n_items_ && loaded_.size() < PanelProduct::kTileRows; ++item) {
                    Walker* walker = loaded_.emplace_back(idle_.back());
                    idle_.pop_back();
                    walker->item = item;
                    walker->row = task.row(item);
                }
                load_rows();
                for (Walker* walker : loaded_) assign(*walker, task.first_label(*walker), task);
                continue;
            }
            take_round();
            served_.clear();
            served_.swap(busy_);
            for (Walker* walker : served_)
                if (walker->walk.stage == Walk::kEnded)
                    assign(*walker, task.next_label(*walker), task);
                else busy_.push_back(walker);
        }
    }

  private:
    template <class Task>
    void assign(Walker& walker, int label, const Task& task) {
        if (label != kNoLabel) begin(walker, label, task.stop_radius(walker));
        (label == kNoLabel ? idle_ : busy_).push_back(&walker);
    }

    // This and the next two are never inlined: radii and sets must round alike.
    SENN_NOINLINE void begin(Walker& walker, int label, StopRadius stop_radius) {
        walker.walk.begin(label, walker.logits, stop_radius);
    }

    SENN_NOINLINE void load_rows() {
        frames_.clear();
        for (Walker* walker : loaded_) {
            const float* activations = source_.activations + walker->row * model_.concepts();
            walker->walk.leave_row();
            copy_short(activations, model_.concepts(), walker->start.data());
            walker->box.load(source_, walker->row);
            walker->values.load(activations, walker->row);
            frames_.push_back(walker->values.start());
        }
        forward_from_rows(*model_.program, frames_);
        for (Walker* walker : loaded_)
            walker->values.read_logits(walker->values.start(), walker->logits);
    }

    SENN_NOINLINE void take_round() {
        find_gradients();
        frames_.clear();
        for (Walker* walker : busy_) {
            Walk& walk = walker->walk;
            LayeredRow& values = walker->values;
            if (walk.stage == Walk::kMoving) {
                walk.rounding = 2 * values.rounding(walk.here->logits, walk.features());
                walk.plan(values.gradient());
            }
            for (int k = 0; k < walk.n_moves; ++k) {
                const Walk::Move& move = walk.moves[k];
                frames_.push_back(values.frame_with(move.point->values));
                values.move(walker->here(), move.concept_index, move.difference, frames_.back());
            }
        }
        forward_from_moves(*model_.program, frames_);
        const Frame* frame = frames_.data();
        for (Walker* walker : busy_) {
            Walk& walk = walker->walk;
            for (int k = 0; k < walk.n_moves; ++k)
                walker->values.read_logits(*frame++, walk.moves[k].point->logits);
            if (walk.stage != Walk::kEnded) walk.conclude();
            if (walk.stage == Walk::kStalled) stalls_.finish(walk, source_, walker->row);
        }
    }

    SENN_INLINE void find_gradients() {
        frames_.clear();
        for (Walker* walker : busy_) {
            if (walker->walk.stage != Walk::kMoving) continue;
            Floats* by_logit = blocks(walker->values.begin_gradient());
            for (int b = 0; b < blocks_for(model_.labels()); ++b)
                by_logit[b] = walker->walk.logit_weights(b);
            frames_.push_back(walker->here());
        }
        backward_to_features(*model_.program, frames_);
    }

    const PackedModel& model_;
    const Rows& source_;
    const Index n_items_;
    Stalls stalls_;
    std::vector<std::unique_ptr<Walker>> walkers_;
    std::vector<Walker*> idle_, busy_, loaded_, served_;
    Frames frames_;
};

// Each item is a run of pairs that share their row.
class RadiiOfPairs {
  public:
    RadiiOfPairs(const Pairs& pairs, StopRadii stop_radii, int concepts, SearchOutput output)
        : pairs_(pairs), stop_radii_(stop_radii), concepts_(concepts), output_(output) {
        for (Index i = 0; i < pairs.count; ++i)
            if (i == 0 || pairs.rows[i] != pairs.rows[i - 1]) next_pairs_.push_back(i);
    }

    Index n_items() const { return next_pairs_.size(); }
    Index row(Index item) const { return pairs_.rows[next_pairs_[item]]; }

    int first_label(const LayeredGreedy::Walker& walker) const {
        return pairs_.labels[next_pairs_[walker.item]];
    }

    StopRadius stop_radius(const LayeredGreedy::Walker& walker) const {
        return stop_radii_[next_pairs_[walker.item]];
    }

    int next_label(const LayeredGreedy::Walker& walker) {
        Index& i = next_pairs_[walker.item];
        output_.sizes[i] = walker.walk.radius;
        if (output_.witnesses)
            std::copy_n(walker.walk.now.data(), concepts_, output_.witnesses + i * concepts_);
        if (++i == pairs_.count || pairs_.rows[i] != walker.row) return LayeredGreedy::kNoLabel;
        return pairs_.labels[i];
    }

  private:
    const Pairs& pairs_;
    const StopRadii stop_radii_;
    const int concepts_;
    const SearchOutput output_;
    std::vector<Index> next_pairs_;
};

// Each item is a row.
class SetsOfRows {
  public:
    SetsOfRows(Index rows, int labels, const SetsTask& task, bool* sets)
        : labels_(labels),
          radii_(task.radii),
          sets_(sets),
          orders_(std::min<Index>(rows, LayeredGreedy::kWalkers), {labels, task.patience}) {}

    Index row(Index item) const { return item; }

    // The labels that rank first need no walk.
    int first_label(const LayeredGreedy::Walker& walker) {
        Patience& order = orders_[walker.number];
        are_finite &= order.load(walker.logits);
        if (!are_finite) return LayeredGreedy::kNoLabel;
        int label = order.next();
        const float top = walker.logits[label];
        while (label != LayeredGreedy::kNoLabel && walker.logits[label] == top)
            label = record(walker, label, true);
        return label;
    }

    int next_label(const LayeredGreedy::Walker& walker) {
        return record(walker, walker.walk.label(), walker.walk.radius <= radii_[walker.row]);
    }

    StopRadius stop_radius(const LayeredGreedy::Walker& walker) const {
        return {radii_[walker.row], radii_[walker.row]};
    }

    bool are_finite = true;  // all logits so far

  private:
    // Returns the next label.
    int record(const LayeredGreedy::Walker& walker, int label, bool is_hit) {
        Patience& order = orders_[walker.number];
        sets_[walker.row * labels_ + label] = is_hit;
        order.record(label, is_hit);
        return order.has_next() ? order.next() : LayeredGreedy::kNoLabel;
    }

    const int labels_;
    const float* radii_;
    bool* sets_;
    std::vector<Patience> orders_;  // one for each walker
};

void layered_greedy(const PackedModel& model, const Pairs& pairs, const GreedySettings& settings,
                    const Schedule& schedule, StopRadii stop_radii, SearchOutput output) {
    RadiiOfPairs task(pairs, stop_radii, model.concepts(), output);
    LayeredGreedy(model, pairs.source, settings, schedule, task.n_items()).run(task);
}

bool layered_greedy_sets(const PackedModel& model, const Rows& rows, const SetsTask& given,
                         bool* sets) {
    SetsOfRows task(rows.count, model.labels(), given, sets);
    LayeredGreedy(model, rows, given.greedy, given.schedule, rows.count).run(task);
    return task.are_finite;
}

}  // namespace senn::SENN_ISA
