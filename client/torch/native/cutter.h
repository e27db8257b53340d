// Decides where a trace ends when nothing is read, so that a loop's pieces are equal programs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <unordered_set>
#include <vector>

namespace tensord::pytorch {

// A site is an op together with one operand that is older than the trace, such as a weight. A loop
// has come round when one of the trace's first sites recurs, or when no site has been new for long.
class Cutter {
 public:
  // Whether to cut before this op. An op with no older operand has one site, of its own.
  bool CutsBefore(uint64_t op, std::span<const uint64_t> older_operands) {
    ++length_;
    bool cuts = length_ > kLongest;
    for (const uint64_t operand : older_operands) {
      const uint64_t site = op * kSpread + operand;
      if (std::ranges::count(first_sites_, site) > 0) {
        if (anchor_ == 0) anchor_ = site;
        cuts |= site == anchor_ && length_ > kShortest;
      } else if (first_sites_.size() < kFirstSites) {
        first_sites_.push_back(site);
      }
    }
    const uint64_t site = op * kSpread + (older_operands.empty() ? 0 : older_operands.back());
    if (sites_.insert(site).second) {
      quiet_since_ = length_;
      quiet_anchor_ = 0;
    } else if (quiet_anchor_ == 0) {
      quiet_anchor_ = site;
    }
    return cuts || (site == quiet_anchor_ && length_ > quiet_since_ + kShortest);
  }

  void Reset() {
    first_sites_.clear();
    sites_.clear();
    anchor_ = quiet_anchor_ = length_ = quiet_since_ = 0;
  }

 private:
  static constexpr uint64_t kShortest = 256;  // Shorter loops go several passes to a program.
  static constexpr uint64_t kLongest = 32'768;
  // Few, so that what every layer of a model reads is not among them.
  static constexpr size_t kFirstSites = 6;
  static constexpr uint64_t kSpread = 0x9E3779B97F4A7C15;

  std::vector<uint64_t> first_sites_;
  std::unordered_set<uint64_t> sites_;
  uint64_t anchor_ = 0;
  uint64_t quiet_anchor_ = 0;  // The first site to recur since one was new.
  uint64_t length_ = 0;
  uint64_t quiet_since_ = 0;
};

}  // namespace tensord::pytorch
