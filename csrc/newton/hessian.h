// An approximate Hessian: one weighted Gram matrix, for all problems and all tasks.
//
// It covers a working set of groups, and the others stay at 0. It only sets the direction of a
// step, and the duality gap comes from the loss itself, so it is reused over many steps.
#pragma once

#include "anderson.h"
#include "path.h"

namespace senn {

// Returns which groups to cover: the active ones, and then those nearest to becoming so. It starts
// smaller than in torch, where a Hessian of a few columns costs nearly as much as one of many.
inline std::vector<char> choose_groups(const Glm& glm, const Iterate& point, double alpha) {
    constexpr Index kMinGroups = 32;
    const Penalty& penalty = glm.penalty;
    Numbers priority(penalty.groups());
    Index active = 0, wanted = 0;
    for (int group = 0; group < penalty.groups(); ++group) {
        double& own = priority[group];
        for (int problem = 0; problem < glm.problems; ++problem)
            own = penalty.is_zero(point.coefs_of(problem), group)
                      ? std::max(own, penalty.dual_norm(point.correlations_of(problem), group))
                      : kInfinity;
        active += own == kInfinity, wanted += own > alpha;
    }
    // A sparse Hessian is formed again at each penalty, so it needs no room for later ones.
    const Index room = glm.sparse ? wanted + wanted / 8 : 2 * wanted;
    const Index size = std::max(kMinGroups, std::min(room, 3 * active));
    const bool covers_all = size >= penalty.groups();
    std::vector<char> covers(penalty.groups(), covers_all);
    if (covers_all) return covers;
    std::vector<int> order(penalty.groups());
    std::iota(order.begin(), order.end(), 0);
    std::nth_element(order.begin(), order.begin() + size, order.end(),
                     [&](int a, int b) { return priority[a] > priority[b]; });
    for (int place = 0; place < size; ++place) covers[order[place]] = true;
    return covers;
}

// Its methods take and return one problem's *working parameters*: the (tasks, columns) coefficients
// of the working set, and then the intercepts.
class Hessian {
  public:
    Hessian(const Kernels& kernels, const Glm& glm, const Host& host, Regression& regression,
            std::vector<char> covers, double row_share)
        : glm_(glm),
          covers_(std::move(covers)),
          columns_(covered_columns()),
          size_(columns_.size()),
          n_coefs_(Index{glm.tasks} * size_),
          penalty_(covered_sizes(), glm.penalty.positive),
          weighted_(regression.hessian(columns_, row_share)) {
        if (!glm.sparse) gram_.emplace(weighted_.values.data(), penalty_, host);
        for (int problem = 0; problem < glm.problems; ++problem)
            lassos_.push_back(gram_ ? kernels.make_lasso(*gram_, glm.tasks)
                                    : make_sparse_lasso(weighted_, penalty_, glm.tasks));
    }

    int size() const { return size_; }

    // Whether the working set lacks the group that most violates some problem's KKT conditions.
    bool violates_kkt(const Iterate& point, double alpha) const {
        if (size_ == glm_.penalty.columns()) return false;
        for (int problem = 0; problem < glm_.problems; ++problem) {
            double inside = alpha, outside = 0;
            for (int group = 0; group < glm_.penalty.groups(); ++group) {
                double& worst = covers_[group] ? inside : outside;
                worst =
                    std::max(worst, glm_.penalty.dual_norm(point.correlations_of(problem), group));
            }
            if (outside > inside) return true;
        }
        return false;
    }

    Numbers read(const Iterate& point, int problem) const {
        const ByTask own = point.coefs_of(problem);
        Numbers working = gather(own);
        for (int task = 0; task < glm_.tasks; ++task)
            working.push_back(own.values[task * own.stride + point.columns]);
        return working;
    }

    void write(const Numbers& working, Iterate& point, Index problem) const {
        for (Index task = 0; task < glm_.tasks; ++task) {
            double* own = &point.parameters[(problem * glm_.tasks + task) * (point.columns + 1)];
            std::fill_n(own, point.columns, 0.0);
            for (int k = 0; k < size_; ++k) own[columns_[k]] = working[task * size_ + k];
            own[point.columns] = working[n_coefs_ + task];
        }
    }

    // Returns the Hessian times a change of parameters.
    Numbers times(const Numbers& change, int problem) {
        Numbers product(change.size());
        for (Index task = 0; task < glm_.tasks; ++task) {
            const double offset =
                weighted_.weight_sum * (change[n_coefs_ + task] + score_of_centre(change, task));
            for (int k = 0; k < size_; ++k)
                product[task * size_ + k] = offset * weighted_.centre[k];
            product[n_coefs_ + task] = offset;
        }
        lassos_[problem]->add_product(1, change.data(), product.data());
        return product;
    }

    // Returns the parameters that minimise the quadratic model about a point.
    Numbers minimiser(const Iterate& point, int problem, double alpha, double accuracy,
                      Index max_iter) {
        const Numbers from = read(point, problem);
        const Numbers correlations = gather(point.correlations_of(problem));
        Numbers linear = correlations, start = from, best(from.size());
        lassos_[problem]->add_product(1, from.data(), linear.data());
        const double constant =
            2 * point.losses[problem] + dot(linear, from) + dot(correlations, from);
        if (penalty_.positive) clip_below_zero(start);
        const double* known = penalty_.positive ? nullptr : correlations.data();
        double gap;
        Index iterations;
        lassos_[problem]->solve(
            {linear.data(), start.data(), known, constant, &alpha, 1, accuracy, max_iter},
            {best.data(), &gap, &iterations});
        const Numbers change = plus(best, -1, from);
        for (int task = 0; task < glm_.tasks; ++task)
            best[n_coefs_ + task] = from[n_coefs_ + task] +
                                    point.shifts[problem * glm_.tasks + task] -
                                    score_of_centre(change, task);
        return best;
    }

    // Zeroes the groups that are 0 in `pattern`, and meets the sign constraint.
    void keep_zeros(const Numbers& pattern, Numbers& working) const {
        for (int group = 0; group < penalty_.groups(); ++group)
            if (penalty_.is_zero({pattern.data(), glm_.tasks, size_}, group))
                for (Index task = 0; task < glm_.tasks; ++task)
                    std::fill_n(&working[task * size_ + penalty_.starts[group]],
                                penalty_.sizes[group], 0.0);
        if (penalty_.positive) clip_below_zero(working);
    }

  private:
    std::vector<int> covered_columns() const {
        std::vector<int> columns;
        for (int group = 0; group < glm_.penalty.groups(); ++group)
            for (int k = 0; covers_[group] && k < glm_.penalty.sizes[group]; ++k)
                columns.push_back(glm_.penalty.starts[group] + k);
        return columns;
    }

    std::vector<Index> covered_sizes() const {
        std::vector<Index> sizes;
        for (int group = 0; group < glm_.penalty.groups(); ++group)
            if (covers_[group]) sizes.push_back(glm_.penalty.sizes[group]);
        return sizes;
    }

    Numbers gather(ByTask table) const {
        Numbers values(n_coefs_);
        for (Index task = 0; task < table.tasks; ++task)
            for (int k = 0; k < size_; ++k)
                values[task * size_ + k] = table.values[task * table.stride + columns_[k]];
        return values;
    }

    double score_of_centre(const Numbers& working, Index task) const {
        return dot(&working[task * size_], weighted_.centre.data(), size_);
    }

    void clip_below_zero(Numbers& working) const {
        for (Index i = 0; i < n_coefs_; ++i) working[i] = std::max(working[i], 0.0);
    }

    const Glm& glm_;
    const std::vector<char> covers_;  // by group
    const std::vector<int> columns_;
    const int size_;
    const Index n_coefs_;
    const Penalty penalty_;
    const WeightedGram weighted_;
    std::optional<Gram> gram_;
    std::vector<std::unique_ptr<Lasso>> lassos_;  // each keeps its own problem's factorisation
};

}  // namespace senn
