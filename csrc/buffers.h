// Aligned, padded arrays, on which every kernel works.
#pragma once

// The kernels' standard headers are all included here, ahead of any target pragma, so that no
// inline library function is compiled for instructions that the CPU may lack.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iterator>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace senn {

using Index = std::int64_t;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kTiny = 1e-30f;

// Numbers that are aligned and padded for the widest vectors.
template <class T>
class BufferOf {
  public:
    static constexpr int kPadding = 16;
    static constexpr Index padded(Index size) {
        return (size + kPadding - 1) / kPadding * kPadding;
    }

    explicit BufferOf(Index size = 0, T fill = 0) : lines_(padded(size) / kPadding) {
        std::fill_n(data(), lines_.size() * kPadding, fill);
    }
    BufferOf(const T* values, Index size, T fill = 0) : BufferOf(size, fill) {
        std::copy_n(values, size, data());
    }
    void clear() { std::fill_n(data(), lines_.size() * kPadding, T{}); }
    T* data() { return reinterpret_cast<T*>(lines_.data()); }
    const T* data() const { return reinterpret_cast<const T*>(lines_.data()); }
    T& operator[](Index i) { return data()[i]; }
    T operator[](Index i) const { return data()[i]; }

  private:
    struct alignas(64) Line {
        T values[kPadding];
    };
    std::vector<Line> lines_;
};

// A matrix whose rows are each aligned, and padded with zeros.
template <class T>
class MatrixOf {
  public:
    MatrixOf(int rows, int columns)
        : rows(rows),
          columns(columns),
          stride_(BufferOf<T>::padded(columns)),
          values_(rows * stride_) {}
    T* row(Index i) { return values_.data() + i * stride_; }
    const T* row(Index i) const { return values_.data() + i * stride_; }
    Index stride() const { return stride_; }

    int rows, columns;

  private:
    Index stride_;
    BufferOf<T> values_;
};

using Buffer = BufferOf<float>;
using Matrix = MatrixOf<float>;

}  // namespace senn
