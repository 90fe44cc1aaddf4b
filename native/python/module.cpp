#include "bindings.h"

NB_MODULE(_native, module) {
  // A program may rightly exit while a framework still holds one of our batches.
  nanobind::set_leak_warnings(false);
  headrace::bind_devices(module);
  headrace::bind_archives(module);
  headrace::bind_dlpack(module);
  headrace::bind_files(module);
  headrace::bind_images(module);
  headrace::bind_masks(module);
  headrace::bind_npy(module);
  headrace::bind_random(module);
  headrace::bind_transform(module);
}
