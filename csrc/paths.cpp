// The parts of paths.h that need no instruction set.
#include "paths.h"

#include <future>

namespace senn {

namespace {

constexpr double kWorkPerThread = 1 << 21;

}  // namespace

Penalty::Penalty(std::vector<Index> group_sizes, bool positive)
    : sizes(std::move(group_sizes)), starts{0}, positive(positive) {
    for (const int size : sizes) {
        starts.push_back(starts.back() + size);
        weights.push_back(std::sqrt(size));
        largest_group = std::max(largest_group, size);
    }
}

double Penalty::norm_of_several(ByTask table, int group, double floor) const {
    double total = 0;
    for (int task = 0; task < table.tasks; ++task)
        for (int j = starts[group]; j < starts[group + 1]; ++j) {
            const double value = std::max(table.values[task * table.stride + j], floor);
            total += value * value;
        }
    return std::sqrt(total);
}

double Penalty::value(ByTask coefs) const {
    double total = 0;
    for (int group = 0; group < groups(); ++group)
        total += weights[group] * norm(coefs, group, -kInfinity);
    return total;
}

double Penalty::dual_scale(ByTask correlations, double alpha) const {
    double largest = alpha;
    for (int group = 0; group < groups(); ++group)
        largest = std::max(largest, dual_norm(correlations, group));
    return largest > alpha ? alpha / largest : 1;
}

Iterate::Iterate(const Glm& glm)
    : tasks(glm.tasks),
      columns(glm.penalty.columns()),
      parameters(Index{glm.problems} * tasks * (columns + 1)),
      shifts(glm.problems * tasks),
      correlations(shifts.size() * columns),
      losses(glm.problems),
      penalties(glm.problems) {}

Numbers solve_linear(Numbers equations, int n) {
    const auto at = [&](Index row, int column) -> double& {
        return equations[row * (n + 1) + column];
    };
    for (int pivot = 0; pivot < n; ++pivot)
        for (int row = pivot + 1; row < n; ++row) {
            const double factor = at(row, pivot) / at(pivot, pivot);
            for (int column = pivot; column <= n; ++column)
                at(row, column) -= factor * at(pivot, column);
        }
    Numbers solution(n);
    for (int row = n - 1; row >= 0; --row) {
        double rest = at(row, n);
        for (int column = row + 1; column < n; ++column) rest -= at(row, column) * solution[column];
        solution[row] = rest / at(row, row);
    }
    return solution;
}

int threads_for(double work, int threads) {
    return std::clamp<double>(work / kWorkPerThread, 1, threads);
}

void for_each_range(int count, int threads, const std::function<void(int, int)>& work) {
    const Index shares = std::clamp(count, 1, threads);
    const auto run = [&](Index share) {
        work(share * count / shares, (share + 1) * count / shares);
    };
    std::vector<std::future<void>> others;  // each waits for its thread when it is destroyed
    for (int share = 1; share < shares; ++share)
        others.push_back(std::async(std::launch::async, run, share));
    run(0);
    for (auto& other : others) other.get();
}

}  // namespace senn
