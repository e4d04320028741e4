// Global memory moves in packs: the neighbours along a row that fill 16 bytes. A pack that is
// misaligned, strided or cut by the border moves element by element, and reads 0 outside.
#pragma once

#include "cuda/launch.cuh"

namespace lowlight::cuda {

template <class T>
constexpr int kPack = 16 / sizeof(T);

// Pointwise kernels give each thread one pack of every channel.
template <class T>
constexpr int kRun = kThreads * kPack<T>;

struct Place {
  int64_t n, c, y, x;

  LOWLIGHT_INLINE Place channel(int64_t other) const { return {n, other, y, x}; }
};

template <class T>
__device__ __forceinline__ Place thread_place(const Tile& run) {
  return {run.n, 0, run.y, run.x + threadIdx.x * kPack<T>};
}

template <class Real, int kCount>
struct Lanes {
  Real lane[kCount];

  LOWLIGHT_INLINE Lanes operator+(Lanes other) const {
    LOWLIGHT_UNROLL
    for (int i = 0; i < kCount; ++i) other.lane[i] += lane[i];
    return other;
  }

  LOWLIGHT_INLINE Lanes operator*(Lanes other) const {
    LOWLIGHT_UNROLL
    for (int i = 0; i < kCount; ++i) other.lane[i] *= lane[i];
    return other;
  }

  LOWLIGHT_INLINE Lanes operator*(Real factor) const {
    Lanes product;
    LOWLIGHT_UNROLL
    for (int i = 0; i < kCount; ++i) product.lane[i] = lane[i] * factor;
    return product;
  }
};

template <class T>
using Pack = Lanes<Wide<T>, kPack<T>>;

// Whether `count` pixels of `channels` channels are one aligned stretch of memory.
LOWLIGHT_INLINE bool is_stretch(const Tensor& tensor, const void* start, int64_t x, int count,
                                int channels) {
  return tensor.stride[kW] == channels && (channels == 1 || tensor.stride[kC] == 1) && x >= 0 &&
         x + count <= tensor.size[kW] && reinterpret_cast<uintptr_t>(start) % 16 == 0;
}

// Reads neighbouring channels. If they are all that a channels-last tensor has, they arrive
// interleaved, still 16 bytes at a time.
template <class T, int kChannels>
__device__ __forceinline__ void load_packs(const Tensor& tensor, Place at,
                                           Pack<T> (&packs)[kChannels]) {
  const T* start = tensor.at<T>(at.n, at.c, at.y, at.x);
  if (is_stretch(tensor, start, at.x, kPack<T>, kChannels)) {
    LOWLIGHT_UNROLL
    for (int word = 0; word < kChannels; ++word) {
      const uint4 bits = reinterpret_cast<const uint4*>(start)[word];
      const auto stored = bit_cast<Lanes<T, kPack<T>>>(bits);
      LOWLIGHT_UNROLL
      for (int i = 0; i < kPack<T>; ++i) {
        const int element = word * kPack<T> + i;
        packs[element % kChannels].lane[element / kChannels] = Wide<T>(stored.lane[i]);
      }
    }
  } else if constexpr (kChannels > 1) {
    LOWLIGHT_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      Pack<T> one[1];
      load_packs<T>(tensor, at.channel(at.c + c), one);
      packs[c] = one[0];
    }
  } else {
    LOWLIGHT_UNROLL
    for (int i = 0; i < kPack<T>; ++i) {
      const bool inside = at.x + i >= 0 && at.x + i < tensor.size[kW];
      packs[0].lane[i] = inside ? Wide<T>(start[i * tensor.stride[kW]]) : 0;
    }
  }
}

template <class T>
__device__ __forceinline__ Pack<T> load_pack(const Tensor& tensor, Place at) {
  Pack<T> one[1];
  load_packs<T>(tensor, at, one);
  return one[0];
}

// The reverse of `load_packs`. The lanes may fill several packs of T.
template <class T, int kChannels, int kCount>
__device__ __forceinline__ void store_packs(const Tensor& tensor, Place at,
                                            const Lanes<Wide<T>, kCount> (&packs)[kChannels]) {
  T* start = tensor.at<T>(at.n, at.c, at.y, at.x);
  if (is_stretch(tensor, start, at.x, kCount, kChannels)) {
    LOWLIGHT_UNROLL
    for (int word = 0; word < kChannels * kCount / kPack<T>; ++word) {
      Lanes<T, kPack<T>> stored;
      LOWLIGHT_UNROLL
      for (int i = 0; i < kPack<T>; ++i) {
        const int element = word * kPack<T> + i;
        stored.lane[i] = T(packs[element % kChannels].lane[element / kChannels]);
      }
      reinterpret_cast<uint4*>(start)[word] = bit_cast<uint4>(stored);
    }
  } else if constexpr (kChannels > 1) {
    LOWLIGHT_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const Lanes<Wide<T>, kCount> one[1] = {packs[c]};
      store_packs<T>(tensor, at.channel(at.c + c), one);
    }
  } else {
    LOWLIGHT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (at.x + i < tensor.size[kW]) start[i * tensor.stride[kW]] = T(packs[0].lane[i]);
    }
  }
}

template <class T>
__device__ __forceinline__ void store_pack(const Tensor& tensor, Place at, const Pack<T>& pack) {
  const Pack<T> one[1] = {pack};
  store_packs<T>(tensor, at, one);
}

// Writes a parameter's gradient, as T or in the wide type. With `op.sum_runs` it writes the block's
// sum, which takes all of its threads.
template <class T, class Op, int kChannels>
__device__ __forceinline__ void write_terms(const Op& op, const Tensor& target, Place at,
                                            const Pack<T> (&terms)[kChannels]) {
  using Real = Wide<T>;
  const bool wide = target.dtype != op.x.dtype;
  if (!op.sum_runs) {
    return wide ? store_packs<Real>(target, at, terms) : store_packs<T>(target, at, terms);
  }
  LOWLIGHT_UNROLL
  for (int c = 0; c < kChannels; ++c) {
    Real total = 0;
    LOWLIGHT_UNROLL
    for (int i = 0; i < kPack<T>; ++i) total += terms[c].lane[i];
    total = block_sum(total);
    if (threadIdx.x != 0) continue;
    if (wide) {
      *target.at<Real>(at.n, at.c + c, at.y, at.x / kRun<T>) = total;
    } else {
      *target.at<T>(at.n, at.c + c, at.y, at.x / kRun<T>) = T(total);
    }
  }
}

// Fills `shared` with the rectangle whose corner is `at`, and waits for the block.
template <class T, int kRows, int kColumns>
__device__ __forceinline__ void load_tile(const Tensor& tensor, Place at,
                                          Wide<T> (&shared)[kRows][kColumns]) {
  static_assert(kColumns % kPack<T> == 0);
  for_each_cell<kRows, kColumns / kPack<T>>([&](int row, int word) {
    const Place from{at.n, at.c, at.y + row, at.x + word * kPack<T>};
    const bool inside = from.y >= 0 && from.y < tensor.size[kH];
    const Pack<T> pack = inside ? load_pack<T>(tensor, from) : Pack<T>{};
    LOWLIGHT_UNROLL
    for (int i = 0; i < kPack<T>; ++i) shared[row][word * kPack<T> + i] = pack.lane[i];
  });
}

// The reverse of `load_tile`.
template <class T, int kRows, int kColumns>
__device__ __forceinline__ void store_tile(const Tensor& tensor, Place at,
                                           const Wide<T> (&shared)[kRows][kColumns]) {
  for_each_cell<kRows, kColumns / kPack<T>>([&](int row, int word) {
    Pack<T> pack;
    LOWLIGHT_UNROLL
    for (int i = 0; i < kPack<T>; ++i) pack.lane[i] = shared[row][word * kPack<T> + i];
    const Place to{at.n, at.c, at.y + row, at.x + word * kPack<T>};
    if (to.y < tensor.size[kH]) store_pack<T>(tensor, to, pack);
  });
}

}  // namespace lowlight::cuda
