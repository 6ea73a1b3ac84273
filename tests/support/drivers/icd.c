/* A stand-in OpenCL driver that answers queries only. The host's `platformN` field lists the
 * lines of platform N's devices. Like the real ones, it obeys its vendor's mask. */
#include "machine.h"

enum { DEVICE_NOT_FOUND = -1, NOT_AVAILABLE = -2, INVALID_VALUE = -30, MOST = 64 };
typedef struct { void **dispatch; int index, platform; } Object;
static void *dispatch[256];
static Object platforms[MOST], devices[MOST][MOST];

static int give(const void *value, size_t size, size_t room, void *out, size_t *size_out) {
  if (!value || (out && room < size)) return INVALID_VALUE;
  if (out) memcpy(out, value, size);
  if (size_out) *size_out = size;
  return 0;
}
#define GIVE(type, value) do { type v = value; return give(&v, sizeof v, room, out, size_out); } while (0)
#define GIVE_TEXT(text) do { const char *t = text; return give(t, t ? strlen(t) + 1 : 0, room, out, size_out); } while (0)

static const char *key(const char *stem, int platform) {
  static __thread char text[32];
  snprintf(text, sizeof text, "%s%d", stem, platform);
  return text;
}

int clGetPlatformInfo(Object *platform, unsigned what, size_t room, void *out, size_t *size_out) {
  switch (what) {
    case 0x901: GIVE_TEXT("OpenCL 3.0 stand-in");
    case 0x902: GIVE_TEXT(field(HOST, key("platform_name", platform->index)));
    case 0x904: GIVE_TEXT("cl_khr_icd");
    default: GIVE_TEXT("standin");
  }
}

static int get_devices(Object *platform, uint64_t type, unsigned room, Object **out, unsigned *count) {
  int p = platform->index, first = item(HOST, key("platform", p), 0), found = 0;
  int status = fault(HOST, key("platform_fault", p));
  if (status || first < 0) return status ? status : DEVICE_NOT_FOUND;
  long long vendor = number(first, "vendor_id", 0);
  const char *mask = getenv(vendor == 0x10de ? "CUDA_VISIBLE_DEVICES"
                            : vendor == 0x1002 ? "ROCR_VISIBLE_DEVICES" : "ZE_AFFINITY_MASK");
  for (int n = 0, line; (line = permitted(key("platform", p), n)) > 0; n++) {
    if (mask) { /* The mask's order is the order of the list. */
      char *end;
      long wanted = strtol(mask, &end, 10);
      if (end == mask) break;
      mask = *end ? end + 1 : end;
      for (int k = 0; (line = item(HOST, key("platform", p), k)) > 0; k++)
        if (number(line, "mask_index", -1) == wanted) break;
      if (line < 0) break;
    }
    devices[p][line] = (Object){dispatch, line, p};
    if (out && found < (int)room) out[found] = &devices[p][line];
    found++;
  }
  if (count) *count = found;
  return found ? 0 : DEVICE_NOT_FOUND;
}

static int device_info(Object *device, unsigned what, size_t room, void *out, size_t *size_out) {
  int line = device->index;
  unsigned bus = number(line, "bus", 0);
  unsigned char bytes[24] = {0};
  switch (what) {
    case 0x1000: GIVE(uint64_t, number(line, "type_bits", 4));
    case 0x1001: GIVE(unsigned, number(line, "vendor_id", 0));
    case 0x1002: GIVE(unsigned, number(line, "compute_units", 0));
    case 0x1004: GIVE(size_t, 1024);
    case 0x101F: GIVE(uint64_t, number(line, "memory_mib", 0) << 20);
    case 0x1023: GIVE(uint64_t, number(line, "local_bytes", 0));
    case 0x102B: GIVE_TEXT(field(line, "name"));
    case 0x102C: GIVE_TEXT(field(line, "vendor"));
    case 0x102F: GIVE_TEXT("OpenCL 3.0 stand-in");
    case 0x1030: GIVE_TEXT(field(line, "extensions"));
    case 0x1031: GIVE(Object *, &platforms[device->platform]);
    case 0x106A: uuid_bytes(line, bytes); return give(bytes, 16, room, out, size_out);
    case 0x4008: GIVE(unsigned, bus);
    case 0x4009: GIVE(unsigned, 0);
    case 0x4037: bytes[0] = 1; bytes[21] = bus; return give(bytes, 24, room, out, size_out);
    case 0x410F: return give((unsigned[]){number(line, "domain", 0), bus, 0, 0}, 16, room, out, size_out);
    default: return INVALID_VALUE;
  }
}

static void *create_context(void *a, unsigned b, void *c, void *d, void *e, int *status) {
  *status = NOT_AVAILABLE;
  return NULL;
}

static int succeed(void) { return 0; }

int clIcdGetPlatformIDsKHR(unsigned room, Object **out, unsigned *count) {
  void *first[] = {clIcdGetPlatformIDsKHR, clGetPlatformInfo, get_devices, device_info, create_context};
  for (int n = 0; n < 256; n++) dispatch[n] = n < 5 ? first[n] : succeed;
  unsigned found = 0;
  for (; field(HOST, key("platform_name", found)); found++) {
    platforms[found] = (Object){dispatch, found, found};
    if (out && found < room) out[found] = &platforms[found];
  }
  if (count) *count = found;
  return found ? 0 : -1001;
}

void *clGetExtensionFunctionAddress(const char *name) {
  if (!strcmp(name, "clGetPlatformInfo")) return clGetPlatformInfo;
  return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : clIcdGetPlatformIDsKHR;
}
