// Histogram equalisation of uint8 images.
#pragma once

#include "kernels/histogram.cuh"
#include "lane.h"
#include "shapes.h"

namespace headrace {

// `shapes` are HW, HWC or, if `is_planar`, CHW. Fills `params.output` with the levelled images.
void level_histograms(Lane& lane, bool on_gpu, const u8* pixels, const Shapes& shapes,
                      bool is_planar, HistogramParams params);

}  // namespace headrace
