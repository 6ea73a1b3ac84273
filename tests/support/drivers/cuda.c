/* A stand-in libcuda.so.1. The host's `cuda` field lists the devices' lines in CUDA's own order. */
#include "machine.h"

int cuInit(unsigned flags) { return permitted("cuda", 0) > 0 ? fault(HOST, "cuda_init_fault") : 100; }

int cuDriverGetVersion(int *version) {
  *version = number(HOST, "cuda_version", 0);
  return 0;
}

int cuDeviceGetCount(int *count) {
  for (*count = 0; permitted("cuda", *count) > 0;) ++*count;
  return 0;
}

int cuDeviceGet(int *device, int ordinal) {
  *device = permitted("cuda", ordinal);
  return fault(*device, "cuda_fault");
}

int cuDeviceGetName(char *out, int size, int device) { return snprintf(out, size, "%s", field(device, "name")) < 0; }

int cuDeviceGetUuid(unsigned char *out, int device) {
  uuid_bytes(device, out);
  return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  *bytes = (number(device, "memory_mib", 0) - 500) << 20; /* less what the driver keeps */
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  const char *keys[100] = {[8] = "local_bytes", [16] = "compute_units", [33] = "bus", [34] = "slot",
                           [50] = "domain", [75] = "capability_major", [76] = "capability_minor"};
  if (attribute >= 100 || !keys[attribute]) return 1;
  *value = number(device, keys[attribute], 0);
  return 0;
}
