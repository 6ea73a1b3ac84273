/* A stand-in libcuda.so.1. The host's `cuda` field lists the devices' lines in CUDA's own order.
 *
 * -DSTUB makes the library that the CUDA toolkit ships for linking. */
#include "machine.h"
#include "cuda_mask.h"

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, STUB_LIBRARY = 34, NO_DEVICE = 100, INVALID_DEVICE = 101 };
static int initialised;

#ifdef STUB
int cuInit(unsigned flags) { return STUB_LIBRARY; }
int cuGetErrorName(int status, const char **name) { return STUB_LIBRARY; }
#else
int cuInit(unsigned flags) {
  int status = flags ? INVALID_VALUE : fault(HOST, "cuda_init_fault");
  if (!status && !visible(0)) status = NO_DEVICE;
  initialised |= !status;
  return status;
}

int cuGetErrorName(int status, const char **name) {
  static const char *names[1000] = {
      [2] = "CUDA_ERROR_OUT_OF_MEMORY",
      [100] = "CUDA_ERROR_NO_DEVICE",
      [101] = "CUDA_ERROR_INVALID_DEVICE",
      [802] = "CUDA_ERROR_SYSTEM_NOT_READY",
      [803] = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
      [804] = "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
      [805] = "CUDA_ERROR_MPS_CONNECTION_FAILED",
      [999] = "CUDA_ERROR_UNKNOWN"};
  *name = (unsigned)status < 1000 ? names[status] : NULL;
  return *name ? 0 : INVALID_VALUE;
}
#endif

int cuDriverGetVersion(int *version) {
  *version = number(HOST, "cuda_version", 0);
  return 0;
}

int cuDeviceGetCount(int *count) {
  if (!initialised) return NOT_INITIALIZED;
  for (*count = 0; visible(*count) > 0;) ++*count;
  return 0;
}

int cuDeviceGet(int *device, int ordinal) {
  if (!initialised) return NOT_INITIALIZED;
  if (!(*device = visible(ordinal))) return INVALID_DEVICE;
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
  if (attribute >= 100 || !keys[attribute]) return INVALID_VALUE;
  *value = number(device, keys[attribute], 0);
  return 0;
}
