#pragma once

#include "kernels/transform.cuh"
#include "lane.h"

namespace headrace {

// Runs one plane on the calling thread.
void transform_plane(const Plane& plane, const Recipe& recipe);

// Queues planes on the GPU. The recipe's tables are still in host memory.
void launch_transform(GpuCall& call, const std::vector<Plane>& planes, Recipe recipe);

void transform(Lane& lane, bool on_gpu, const std::vector<Plane>& planes, const Recipe& recipe);

// The instruction set that transform_plane uses here. HEADRACE_SIMD=portable forces the baseline.
const char* simd_level();

}  // namespace headrace
