// The lasso by coordinate descent on sparse columns. It never forms their Gram matrix, so a sweep
// takes time in proportion to the non-zeros of the columns that it visits.
#include "newton/anderson.h"

namespace senn {

namespace {

class SparseLasso final : public Lasso {
  public:
    SparseLasso(const WeightedGram& gram, const Penalty& penalty, int tasks)
        : gram_(gram),
          penalty_(penalty),
          tasks_(tasks),
          size_(penalty.columns()),
          curvatures_(size_),
          coefs_(Index{tasks} * size_),
          correlations_(coefs_.size()) {
        const SparseFactor& factor = gram.factor;
        for (int j = 0; j < size_; ++j) {
            const double* values = factor.values.data() + factor.starts[j];
            const double squares = dot(values, values, factor.starts[j + 1] - factor.starts[j]);
            const double centred = squares - gram.weight_sum * gram.centre[j] * gram.centre[j];
            // Too high a curvature only shortens a step; a rounded one below 0 would reverse it.
            curvatures_[j] = std::max(centred, 1e-12 * squares);
        }
    }

    void solve(const LassoTask& task, LassoSolutions out) override {
        task_ = &task;
        std::copy_n(task.start, coefs_.size(), coefs_.begin());
        image_ = image_of(coefs_.data());
        for (int level = 0; level < task.levels; ++level) {
            out.iterations[level] = solve_at(task.alphas[level], out.gaps[level]);
            std::copy(coefs_.begin(), coefs_.end(), out.coefs + level * coefs_.size());
        }
    }

    void add_product(double factor, const double* coefs, double* out) override {
        const Image image = image_of(coefs);
        for (Index task = 0; task < tasks_; ++task)
            for (int j = 0; j < size_; ++j)
                out[task * size_ + j] += factor * product(image, task, j);
    }

  private:
    static constexpr int kSweeps = 3, kHistory = 8;

    // The factor and the centre times some coefficients, from which Gram products follow.
    struct Image {
        Numbers by_row;     // (tasks, rows)
        Numbers of_centre;  // (tasks)
    };

    Image image_of(const double* coefs) const {
        Image image{Numbers(Index{tasks_} * gram_.factor.n_rows), Numbers(tasks_)};
        for (Index task = 0; task < tasks_; ++task)
            for (int j = 0; j < size_; ++j)
                if (const double coef = coefs[task * size_ + j]) add_column(image, task, j, coef);
        return image;
    }

    void add_column(Image& image, Index task, int j, double coef) const {
        gram_.factor.view().add(j, coef, &image.by_row[task * gram_.factor.n_rows]);
        image.of_centre[task] += coef * gram_.centre[j];
    }

    // Entry j of a task's coefficients times the Gram matrix.
    double product(const Image& image, Index task, int j) const {
        return gram_.factor.view().dot(j, &image.by_row[task * gram_.factor.n_rows]) -
               gram_.weight_sum * gram_.centre[j] * image.of_centre[task];
    }

    ByTask by_task(const Numbers& values) const { return {values.data(), tasks_, size_}; }

    // An iteration is a few sweeps, an extrapolation and a duality gap. Returns their number.
    Index solve_at(double alpha, double& gap) {
        Anderson anderson(kHistory);
        std::vector<int> visited(size_);
        std::iota(visited.begin(), visited.end(), 0);
        for (Index iteration = 1;; ++iteration) {
            const Numbers before = coefs_;
            for (int sweep = 0; sweep < kSweeps; ++sweep) {
                for (const int j : visited) update(j, alpha);
                if (sweep == 0) drop_zeros(visited);
            }
            extrapolate(anderson, before, alpha);
            gap = duality_gap(alpha);
            if (gap <= task_->tolerance || iteration >= task_->max_iter) return iteration;
            visited.clear();
            for (int j = 0; j < size_; ++j)
                if (!is_zero(coefs_, j) || penalty_.dual_norm(by_task(correlations_), j) > alpha)
                    visited.push_back(j);
        }
    }

    bool is_zero(const Numbers& coefs, int j) const { return penalty_.is_zero(by_task(coefs), j); }

    void drop_zeros(std::vector<int>& columns) const {
        const auto is_idle = [&](int j) { return is_zero(coefs_, j); };
        columns.erase(std::remove_if(columns.begin(), columns.end(), is_idle), columns.end());
    }

    // Minimises over one column's coefficients. Its correlations serve as scratch.
    void update(int j, double alpha) {
        const double curvature = curvatures_[j];
        double* pulls = &correlations_[j];
        for (Index task = 0, at = j; task < tasks_; ++task, at += size_)
            pulls[task * size_] =
                task_->linear[at] - product(image_, task, j) + curvature * coefs_[at];
        const double pull = penalty_.dual_norm(by_task(correlations_), j);
        const double kept = pull > alpha && curvature > 0 ? (pull - alpha) / (pull * curvature) : 0;
        for (Index task = 0, at = j; task < tasks_; ++task, at += size_) {
            const double next = kept * pulls[task * size_];
            if (next != coefs_[at]) add_column(image_, task, j, next - coefs_[at]);
            coefs_[at] = next;
        }
    }

    // Moves to Anderson's point, with the signs and zeros that the sweeps left, if it is better.
    void extrapolate(Anderson& anderson, const Numbers& before, double alpha) {
        Anderson::Step plain{coefs_, plus(coefs_, -1, before), Numbers(coefs_.size())};
        for (Index task = 0; task < tasks_; ++task)
            for (int j = 0; j < size_; ++j)
                plain.weighted[task * size_ + j] = curvatures_[j] * plain.step[task * size_ + j];
        Numbers ahead = anderson.extrapolate(plain);
        if (!anderson.has_history()) return;
        for (size_t at = 0; at < ahead.size(); ++at)
            if (!(ahead[at] * coefs_[at] > 0)) ahead[at] = 0;
        Image image = image_of(ahead.data());
        if (!(objective(ahead, image, alpha) < objective(coefs_, image_, alpha)))
            return anderson.forget();
        coefs_ = std::move(ahead);
        image_ = std::move(image);
    }

    double objective(const Numbers& coefs, const Image& image, double alpha) const {
        const double squares = dot(image.by_row, image.by_row) -
                               gram_.weight_sum * dot(image.of_centre, image.of_centre);
        return squares / 2 - dot(task_->linear, coefs.data(), coefs.size()) +
               alpha * penalty_.value(by_task(coefs));
    }

    // As Quadratic.gaps, in senn_fast/_kernels/quadratic.py. It sets the correlations.
    double duality_gap(double alpha) {
        for (Index task = 0; task < tasks_; ++task)
            for (Index j = 0, at = task * size_; j < size_; ++j, ++at)
                correlations_[at] = task_->linear[at] - product(image_, task, j);
        const double fitted = dot(coefs_, correlations_);
        const double residual =
            task_->constant - fitted - dot(task_->linear, coefs_.data(), coefs_.size());
        const double scale = penalty_.dual_scale(by_task(correlations_), alpha);
        const double slack = alpha * penalty_.value(by_task(coefs_)) - scale * fitted;
        return std::max((1 - scale) * (1 - scale) * std::max(residual, 0.0) / 2 + slack, 0.0);
    }

    const WeightedGram& gram_;
    const Penalty& penalty_;
    const int tasks_, size_;
    Numbers curvatures_, coefs_, correlations_;
    Image image_;
    const LassoTask* task_ = nullptr;
};

}  // namespace

std::unique_ptr<Lasso> make_sparse_lasso(const WeightedGram& gram, const Penalty& penalty,
                                         int tasks) {
    return std::make_unique<SparseLasso>(gram, penalty, tasks);
}

}  // namespace senn
