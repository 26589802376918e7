#pragma once

#include "tensor/view.hpp"

namespace tf {

/// A box of a tensor. Its values are `runs` equal runs of the tensor's C order, `run_stride` elements apart.
struct Piece {
  View box;
  std::int64_t first;
  std::int64_t runs;
  std::int64_t run_stride;
};

/// Cuts a tensor into pieces that one thread handles at a time. No result depends on where the cuts are.
class Tiling {
 public:
  struct Options {
    /// Whether pieces may have several runs, which makes a huge transposed matrix read well.
    bool scattered = false;
    /// Where the tensor starts in its file: whole aligned pieces are written faster.
    std::uint64_t file_offset = 0;
    /// The size of a piece in bytes, or 0 for the best one.
    std::int64_t piece_size = 0;
  };

  Tiling(const View& tensor, Options options);

  std::size_t count() const { return outer_ * slabs_ * tiles_; }
  Piece operator[](std::size_t index) const;

 private:
  View tensor_;
  std::size_t axis_ = 0;       // cut into slabs; the axes before it are taken one index at a time
  std::int64_t slab_ = 1;      // indices of that axis in a piece
  std::int64_t short_by_ = 0;  // the first slab is this much thinner
  std::int64_t tile_ = 0;      // if not 0, the last axis is cut as well, this wide
  std::int64_t outer_ = 1;
  std::int64_t slabs_ = 0;
  std::int64_t tiles_ = 1;
};

}  // namespace tf
