/* A stand-in OpenCL driver that answers queries only. The host's `platformN` field lists the
 * lines of platform N's devices. A platform named Clover or rusticl behaves as Mesa's, and any other
 * as the driver of its first device's vendor. */
#include "machine.h"

enum { DEVICE_NOT_FOUND = -1, NOT_AVAILABLE = -2, INVALID_VALUE = -30, MOST = 64 };
enum { MESA = 1, NVIDIA = 0x10de, AMD = 0x1002, INTEL = 0x8086 };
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

static int is(const char *text, const char *wanted) { return text && !strcmp(text, wanted); }

static int driver_of(int platform) {
  const char *name = field(HOST, key("platform_name", platform));
  if (is(name, "Clover") || is(name, "rusticl")) return MESA;
  int first = item(HOST, key("platform", platform), 0);
  return first > 0 ? number(first, "vendor_id", 0) : 0;
}

/* NULL if no mask applies. To Intel's driver, an empty mask is none. */
static const char *mask_of(int driver) {
  const char *mask = driver == NVIDIA  ? getenv("CUDA_VISIBLE_DEVICES")
                     : driver == AMD   ? getenv("ROCR_VISIBLE_DEVICES")
                     : driver == INTEL ? getenv("ZE_AFFINITY_MASK") : NULL;
  return driver == INTEL && is(mask, "") ? NULL : mask;
}

/* Whether the mask's entry that starts at `entry` is this number. */
static int names(const char *entry, long long index) {
  char *end;
  return strtol(entry, &end, 10) == index && end != entry;
}

static const char *next_entry(const char *entry) {
  return strchr(entry, ',') ? strchr(entry, ',') + 1 : NULL;
}

/* Intel keeps its own order. It counts each tile as a device, or each card if told COMPOSITE. */
static int intel_shows(int line, const char *mask) {
  int composite = is(getenv("ZE_FLAT_DEVICE_HIERARCHY"), "COMPOSITE") && field(line, "card");
  if (composite && number(line, "tile", 0)) return 0;
  long long index = number(line, composite ? "card" : "mask_index", -1);
  for (const char *entry = mask; entry; entry = next_entry(entry))
    if (names(entry, index)) return 1;
  return !mask;
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* Fill `lines` with the devices that a platform shows, and return their number. */
static int shown(int platform, int *lines) {
  int driver = driver_of(platform), all[MOST], total = 0, found = 0;
  const char *mask = mask_of(driver);
  for (int line; (line = permitted(key("platform", platform), total)) > 0;) all[total++] = line;
  if (driver == NVIDIA && is(getenv("CUDA_DEVICE_ORDER"), "PCI_BUS_ID"))
    qsort(all, total, sizeof *all, ascending);
  if (driver == INTEL || !mask) {
    for (int n = 0; n < total; n++)
      if (driver != INTEL || intel_shows(all[n], mask)) lines[found++] = all[n];
    return found;
  }
  /* NVIDIA and AMD follow the mask's order, up to the first entry that names nothing. */
  for (const char *entry = mask; entry; entry = next_entry(entry)) {
    int n = 0;
    while (n < total && !names(entry, n) && strncmp(entry, field(all[n], "uuid"), 40)) n++;
    if (n == total) break;
    lines[found++] = all[n];
  }
  return found;
}

static int get_devices(Object *platform, uint64_t type, unsigned room, Object **out, unsigned *count) {
  int p = platform->index, status = fault(HOST, key("platform_fault", p)), lines[MOST], found = 0;
  if (status) return status;
  for (int n = 0, total = shown(p, lines); n < total; n++) {
    if (!(type & number(lines[n], "type_bits", 4))) continue;
    devices[p][lines[n]] = (Object){dispatch, lines[n], p};
    if (out && found < (int)room) out[found] = &devices[p][lines[n]];
    found++;
  }
  if (count) *count = found;
  return found ? 0 : DEVICE_NOT_FOUND;
}

static const char *extensions(Object *device) {
  const char *platform = field(HOST, key("platform_name", device->platform));
  if (is(platform, "Clover")) return "cl_khr_fp64";
  return is(platform, "rusticl") ? "cl_khr_pci_bus_info" : field(device->index, "extensions");
}

/* A query that belongs to an extension or a vendor is refused by every other driver. */
static int answers(Object *device, unsigned what) {
  if (what == 0x106A) return !!strstr(extensions(device), "cl_khr_device_uuid");
  if (what == 0x410F) return !!strstr(extensions(device), "cl_khr_pci_bus_info");
  return what < 0x4000 || driver_of(device->platform) == (what < 0x4030 ? NVIDIA : AMD);
}

static int device_info(Object *device, unsigned what, size_t room, void *out, size_t *size_out) {
  int line = device->index;
  unsigned bus = number(line, "bus", 0);
  unsigned char bytes[24] = {0};
  if (!answers(device, what)) return INVALID_VALUE;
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
    case 0x1030: GIVE_TEXT(extensions(device));
    case 0x1031: GIVE(Object *, &platforms[device->platform]);
    case 0x1035: GIVE(unsigned, number(line, "unified_memory", 0));
    case 0x106A: uuid_bytes(line, bytes); return give(bytes, 16, room, out, size_out);
    case 0x4008: GIVE(unsigned, bus);
    case 0x4009: GIVE(unsigned, 0);
    case 0x400A: GIVE(unsigned, number(line, "domain", 0));
    case 0x4034: GIVE(unsigned, number(line, "pci_id", 0));
    case 0x4037: bytes[0] = 1; bytes[21] = bus; return give(bytes, 24, room, out, size_out);
    case 0x4038: GIVE_TEXT(field(line, "board_name") ?: "");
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
  for (int p = 0, lines[MOST]; field(HOST, key("platform_name", p)); p++) {
    /* A platform whose devices are all masked is gone, except that AMD's stays, empty. */
    if (driver_of(p) != AMD && mask_of(driver_of(p)) && !shown(p, lines)) continue;
    platforms[p] = (Object){dispatch, p, p};
    if (out && found < room) out[found] = &platforms[p];
    found++;
  }
  if (count) *count = found;
  return found ? 0 : -1001;
}

void *clGetExtensionFunctionAddress(const char *name) {
  if (!strcmp(name, "clGetPlatformInfo")) return clGetPlatformInfo;
  return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : clIcdGetPlatformIDsKHR;
}
