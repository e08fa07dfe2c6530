// The kernels' interface: plain data and raw pointers, with no Python and no instruction set.
// senn_fast/_search/ states the maths of each kernel.
#pragma once

#include "buffers.h"
#include "program.h"

namespace senn {

// A matrix in compressed sparse rows.
struct Nonzeros {
    // Holds nothing, unless so few entries are not 0 that a product gains by skipping the rest.
    static Nonzeros if_few(const Matrix& matrix) {
        const Index most = Index{matrix.rows} * matrix.columns / 8 - 8 * matrix.columns;
        Nonzeros found{{0}, {}, {}};
        for (int i = 0; i < matrix.rows; ++i) {
            for (int j = 0; j < matrix.columns; ++j)
                if (const float value = matrix.row(i)[j])
                    found.columns.push_back(j), found.values.push_back(value);
            found.starts.push_back(found.values.size());
            if (found.starts.back() > most) return {};
        }
        return found;
    }
    explicit operator bool() const { return !starts.empty(); }

    std::vector<Index> starts;
    std::vector<int> columns;
    std::vector<float> values;
};

// Both passes add up rows, so the weights are held both ways round.
struct Layer {
    Layer(int outputs, int inputs)
        : by_output(outputs, inputs), by_input(inputs, outputs), bias(outputs), largest(outputs) {}
    Layer(const float* weight, const float* offset, int outputs, int inputs)
        : Layer(outputs, inputs) {
        std::copy_n(offset, outputs, bias.data());
        for (Index i = 0; i < outputs; ++i)
            for (Index j = 0; j < inputs; ++j) {
                by_output.row(i)[j] = by_input.row(j)[i] = weight[i * inputs + j];
                largest[i] = std::max(largest[i], std::abs(weight[i * inputs + j]));
            }
        nonzeros = Nonzeros::if_few(by_output);
        describe_inputs();
    }

    Matrix by_output, by_input;
    Buffer bias;
    Buffer largest;  // each output's largest absolute weight
    // These three are empty in a layer whose weights come with each row.
    Nonzeros nonzeros;    // of `by_output`
    Buffer input_mean;    // of each input's weights
    Buffer input_spread;  // their Euclidean distance from that mean

  private:
    void describe_inputs() {
        const int outputs = by_output.rows, inputs = by_output.columns;
        std::vector<double> sums(inputs), squares(inputs);
        for (int i = 0; i < outputs; ++i)
            for (int j = 0; j < inputs; ++j) {
                const double weight = by_output.row(i)[j];
                sums[j] += weight, squares[j] += weight * weight;
            }
        input_mean = input_spread = Buffer(inputs);
        for (int j = 0; j < inputs; ++j) {
            input_mean[j] = sums[j] / outputs;
            input_spread[j] = std::sqrt(std::max(squares[j] - sums[j] * sums[j] / outputs, 0.0));
        }
    }
};

// senn_fast/_kernels/problem.py and constants.py describe what follows.
struct PackedModel {
    int concepts() const { return n_concepts; }
    int units() const { return n_units; }  // the outputs of the first of `layers`
    int labels() const { return n_labels; }
    bool has_hidden() const { return layers.size() == 2; }

    int n_concepts = 0, n_units = 0, n_labels = 0;
    bool sigmoid = false, probability = false;
    Buffer low, high;
    bool is_unbounded = true;
    float relative_rounding = 0, mask_gap = 0;  // see Layers.rounding in _kernels/problem.py

    // A fused head has one or two of these.
    std::vector<Layer> layers;
    Buffer rounding_scale;
    float rounding_offset = 0;
    // Entry (r, m) bounds what label m gains on label r for each unit by which one feature moves.
    // It has no rows if the head is too large for that to pay.
    Matrix steepest{0, 0};
    // If each row has a layer of its own: all their weights, by concept, and their biases.
    const float *row_weights = nullptr, *row_biases = nullptr;

    // A layered head has this in their place, and all rows of each of its side inputs.
    std::shared_ptr<const Program> program;
    std::vector<const float*> context;
    bool may_hide_sigmoid = false;
};

inline Matrix steepest_gains(const std::vector<Layer>& layers) {
    const Matrix &first = layers.front().by_output, &last = layers.back().by_output;
    const int concepts = first.columns, units = layers.size() == 2 ? first.rows : 1;
    if (1.0 * last.rows * last.rows * units * concepts > 1 << 23) return {0, 0};
    Matrix steepest(last.rows, last.rows);
    std::vector<float> rises(concepts), falls(concepts);
    for (int r = 0; r < last.rows; ++r)
        for (int m = 0; m < r; ++m) {
            const float *own = last.row(m), *other = last.row(r);
            for (int j = 0; j < concepts; ++j)
                rises[j] = falls[j] = layers.size() == 1 ? std::abs(own[j] - other[j]) : 0;
            for (int u = 0; layers.size() == 2 && u < units; ++u)
                for (int j = 0; j < concepts; ++j) {  // any of the units may be active
                    const float gain = (own[u] - other[u]) * first.row(u)[j];
                    rises[j] += (std::abs(gain) + gain) / 2;
                    falls[j] += (std::abs(gain) - gain) / 2;
                }
            float largest = 0;
            for (int j = 0; j < concepts; ++j) largest = std::max({largest, rises[j], falls[j]});
            steepest.row(r)[m] = steepest.row(m)[r] = largest;
        }
    return steepest;
}

struct Schedule {
    int starts, moves;
    float overshoot, headroom, least_share;
    int steps;
    float first_step, last_step, near_limit, momentum, push, settled;
    int bisections;
    float largest_direction;
};

struct GreedySettings {
    int moves, bisections;
    float least_share;
    int grid_bits;
    float overshoot, short_step, headroom, rounding;
};

struct StopRadius {
    float within, beyond;
};

// One for each pair.
struct StopRadii {
    StopRadius operator[](Index i) const { return {within[i], beyond[i]}; }
    const float *within, *beyond;
};

struct Rows {
    const float* activations;
    const float* cost;
    Index count;
    Index cost_stride;  // 0 when all rows share their costs
};

// Rows in compressed form, whose columns ascend.
struct CompressedRows {
    const Index* starts;
    const std::int32_t* columns;
    const float* values;
    Index count;
};

struct Pairs {
    Rows source;
    const Index* rows;
    const Index* labels;
    Index count;
};

// What a search writes for each pair. `witnesses` may be null.
struct SearchOutput {
    float* sizes;
    float* witnesses;
};

// A linear head's weights by concept, without most zeros. Null pointers stand for dense weights.
struct SparseColumns {
    const Index* starts = nullptr;
    const std::int32_t* labels = nullptr;
    const float* values = nullptr;
};

struct BoundSettings {
    int rivals;
    float slack, chord_far, chord_near, chord_slope;
};

struct PruneTask {
    BoundSettings settings;
    float radius;
    bool is_exact;
};

struct SetsTask {
    GreedySettings greedy;
    Schedule schedule;
    BoundSettings bound;
    const float* radii;  // one for each row
    int patience;
};

struct PrunedLabels {
    float* logits;
    bool *found, *ruled_out;
};

struct ScoreTask {
    const float* activations;
    const Index* true_index;        // one true concept per row, or null
    const std::uint8_t* true_mask;  // a byte per concept, or null
    Index rows;
    int concepts, k;
    float tail_weight;
};

// senn_fast/conformal/rules/softmax.py describes it.
struct SoftmaxRule {
    bool is_ranked;
    double penalty;
    double free_ranks;
    double rank_weight;
};

struct SoftmaxTask {
    SoftmaxRule rule;
    const float* logits;
    const double* uniform;
    Index rows;
    int labels;
};

// These are in paths.h.
struct Glm;
struct Gram;
struct HeadPass;
struct HeadSums;
class Lasso;
class Regression;

// These are in quantile_fit.h.
struct BitRows;
struct QuantileFit;
struct QuantileProblem;

// `chosen` marks some of the values, or is null for all. `scale` is a power of 2.
struct MomentsTask {
    const float* values;
    const std::uint8_t* chosen;
    Index rows, width;
    int fine_bits;
    double scale;
};

// The arrays have the shapes that senn_fast/conformal/drift/ gives them. The last three are
// written.
struct BetTask {
    Index rows, measures, n_edges, n_cells, n_bets, first_row, rows_between_caps;
    double most_wealth;
    const double *scores, *uniform, *stakes, *edges, *bets;
    Index* n_below;
    double *wealth, *totals;
};

// The kernels of one instruction set.
struct Kernels {
    void (*widen_halves)(const std::uint16_t* halves, Index size, float* out);
    float (*largest_size)(const float* values, Index size);
    void (*keyed_sums)(const std::uint32_t* bits, Index rows, Index width,
                       const std::uint64_t* keys, std::uint64_t* sums);
    void (*rounded_sums)(const float* values, Index rows, Index width, double scale, double* sums);
    void (*coarse_moments)(const MomentsTask&, double* moments);
    void (*softmax_scores)(const SoftmaxTask&, const Index* labels, double* scores);
    void (*softmax_sets)(const SoftmaxTask&, const double* thresholds, bool* sets);
    void (*topk_score)(const ScoreTask&, float* scores);
    void (*logits)(const PackedModel&, const float* activations, Index rows, float* logits);
    void (*sparse_logits)(const PackedModel&, const CompressedRows&, float* logits);
    void (*gradient)(const PackedModel&, const float* activations, const float* weights, Index rows,
                     float* gradients);
    void (*prune_labels)(const PackedModel&, const Rows&, const PruneTask&, PrunedLabels);
    void (*adaptive)(const PackedModel&, const Pairs&, const Schedule&, float stop_radius,
                     SearchOutput);
    void (*greedy)(const PackedModel&, const Pairs&, const GreedySettings&, const Schedule&,
                   StopRadii, SearchOutput);
    bool (*greedy_sets)(const PackedModel&, const Rows&, const SetsTask&, bool* sets);
    void (*pgd)(const PackedModel&, const Pairs&, float radius, int steps, float step_size,
                float target_margin, SearchOutput);
    void (*prototype)(const PackedModel&, const Pairs&, float max_loss, int steps, float step_size,
                      SearchOutput);
    void (*exact)(const PackedModel&, const SparseColumns&, const Pairs&, double min_margin,
                  SearchOutput);
    std::unique_ptr<Lasso> (*make_lasso)(const Gram&, int tasks);
    std::unique_ptr<Regression> (*make_regression)(const Glm&);
    void (*head_pass)(const HeadPass&, const HeadSums&);
    bool (*quantile_fit)(const QuantileProblem&, QuantileFit&);
    void (*quantile_thresholds)(const QuantileFit&, const BitRows&, double dual,
                                double* thresholds);
    void (*bet)(const BetTask&);
};

// One for each isa_*.cpp. The last two exist on x86-64 only.
namespace portable {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

}  // namespace senn
