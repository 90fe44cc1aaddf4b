#include "bindings.h"

NB_MODULE(_native, module) {
  // A program may rightly exit while a framework still holds one of our batches.
  nanobind::set_leak_warnings(false);
  for (const auto bind : headrace::Binding::all()) bind(module);
}
