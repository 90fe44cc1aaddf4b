// A libcuda.so.1 with two GPUs that runs our kernels on the host, so that the whole GPU path is
// tested, also under sanitizers, on machines without one. It cannot show races between blocks or
// streams.
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "device.h"

// The kernels need device.h first.
#include "augment.cu"
#include "box_encoder.cu"
#include "canvas.cu"
#include "gather.cu"
#include "histogram.cu"
#include "indexed.cu"
#include "jpeg_blocks.cu"
#include "jpeg_color.cu"
#include "jpeg_distortion.cu"
#include "jpeg_entropy.cu"
#include "jpeg_tables.cu"
#include "jpeg_unstuff.cu"
#include "neighbourhood.cu"
#include "pointwise.cu"
#include "random.cu"
#include "reduce.cu"
#include "separable.cu"
#include "signal.cu"
#include "strided.cu"
#include "transform.cu"
#include "video.cu"
#include "warp.cu"

namespace {

constexpr int kSuccess = 0, kInvalidValue = 1, kOutOfMemory = 2, kInvalidContext = 201,
              kNotFound = 500;
constexpr int kDevices = 2;
constexpr size_t kLargestAllocation = size_t(4) << 30;

int contexts[kDevices] = {0, 1};
thread_local std::vector<int*> context_stack;
std::mutex launch_mutex;
std::atomic<size_t> device_bytes{0};

// Of both GPUs together.
size_t device_capacity() {
  static const char* mebibytes = std::getenv("HEADRACE_EMULATED_MIB");
  return size_t(mebibytes ? std::atoi(mebibytes) : 16384) << 20;
}

// Streams and events remember their context, and must be used in it.
int create(void** handle) {
  if (context_stack.empty()) return kInvalidContext;
  *handle = context_stack.back();
  return kSuccess;
}

int use(void* handle) {
  const bool is_default_stream = reinterpret_cast<uintptr_t>(handle) <= 2;
  return !context_stack.empty() && (is_default_stream || handle == context_stack.back())
             ? kSuccess
             : kInvalidContext;
}

int allocate(void** data, size_t size) {
  if (context_stack.empty()) return kInvalidContext;
  if (size > kLargestAllocation || posix_memalign(data, 256, size)) return kOutOfMemory;
  std::memset(*data, 0xA5, size);
  return kSuccess;
}

int release(void* data) {
  std::free(data);
  return use(nullptr);
}

template <class T>
int give(T* target, T value) {
  *target = value;
  return kSuccess;
}

}  // namespace

extern "C" {

int cuInit(unsigned) { return kSuccess; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuGetErrorString(int, const char** text) { return give(text, "emulated error"); }
int cuDeviceGetCount(int* count) { return give(count, kDevices); }
int cuDeviceGet(int* device, int id) { return id < kDevices ? give(device, id) : kInvalidValue; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int kMajorVersion = 75, kMinorVersion = 76;
  // The oldest GPU that is supported, since the kernels get compiled for this one.
  return give(value, attribute == kMajorVersion ? 7 : attribute == kMinorVersion ? 5 : 0);
}
int cuDevicePrimaryCtxRetain(int** context, int device) { return give(context, contexts + device); }
int cuThreadExchangeStreamCaptureMode(int*) { return kSuccess; }

int cuDeviceGetName(char* name, int size, int) {
  std::strncpy(name, "Emulator", size);
  return kSuccess;
}

int cuCtxPushCurrent_v2(int* context) {
  static const pid_t process = getpid();
  if (getpid() != process) std::abort();  // the real driver may hang in a forked child
  context_stack.push_back(context);
  return kSuccess;
}

int cuCtxPopCurrent_v2(int** context) {
  *context = context_stack.back();
  context_stack.pop_back();
  return kSuccess;
}

int cuCtxGetDevice(int* device) {
  return context_stack.empty() ? kInvalidContext : give(device, *context_stack.back());
}
int cuCtxGetCurrent(int** context) {
  return give(context, context_stack.empty() ? nullptr : context_stack.back());
}
int cuCtxSynchronize() { return use(nullptr); }
int cuCtxRecordEvent(void*, void* event) { return use(event); }
int cuStreamCreateWithPriority(void** stream, unsigned, int) { return create(stream); }
int cuStreamDestroy_v2(void* stream) { return use(stream); }
int cuStreamWaitEvent(void* stream, void*, unsigned) { return use(stream); }
int cuEventCreate(void** event, unsigned) { return create(event); }
int cuEventDestroy_v2(void* event) { return use(event); }
int cuEventRecord(void* event, void* stream) { return use(event) | use(stream); }
int cuEventQuery(void* event) { return use(event); }
int cuEventSynchronize(void* event) { return use(event); }
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *total = device_capacity();
  return give(free, *total > device_bytes ? *total - device_bytes : 0);
}
int cuMemAlloc_v2(void** data, size_t size) {
  static std::mutex one_at_a_time;
  std::lock_guard lock(one_at_a_time);
  const int result = device_bytes + size > device_capacity() ? kOutOfMemory : allocate(data, size);
  if (result == kSuccess) device_bytes += malloc_usable_size(*data);
  return result;
}
int cuMemHostAlloc(void** data, size_t size, unsigned) { return allocate(data, size); }
int cuMemFree_v2(void* data) {
  device_bytes -= malloc_usable_size(data);
  return release(data);
}
int cuMemFreeHost(void* data) { return release(data); }
int cuModuleLoadData(void** module, const void*) { return create(module); }

int cuMemcpyAsync(void* target, const void* source, size_t size, void* stream) {
  std::memcpy(target, source, size);
  return use(stream);
}

int cuModuleGetFunction(emulator::Kernel** kernel, void*, const char* name) {
  const auto found = emulator::kernels().find(name);
  return found == emulator::kernels().end() ? kNotFound : give(kernel, &found->second);
}

int cuLaunchKernel(emulator::Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned threads,
                   unsigned, unsigned, unsigned, void* stream, void** arguments, void**) {
  if (blocks == 0 || threads != kernel->threads) return kInvalidValue;
  std::lock_guard lock(launch_mutex);
  emulator::run(*kernel, blocks, arguments[0]);
  return use(stream);
}

}  // extern "C"
