/* A stand-in libnvidia-ml.so.1. A handle is the device's line in the machine file.
 *
 * -DR470 leaves out the functions that drivers of that age lack. -DSTUB makes the library that the
 * CUDA toolkit ships for linking. */
#include "machine.h"

enum { UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7,
       DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15 };
enum { XID_EVENT = 8, MOST_SLICES = 7, MOST_LINES = 256 };
#define VALUE_NOT_AVAILABLE (~0ULL)
typedef intptr_t Gpu;
typedef struct {
  char legacy[16];
  unsigned domain, bus, device, ids[2];
  char text[32];
} Pci;

static int initialised;

/* The GPU whose `slices` lists this line, or else the line itself. */
static Gpu physical(Gpu device) {
  const char *uuid = field(device, "uuid");
  if (!uuid || strncmp(uuid, "MIG-", 4)) return device;
  for (Gpu gpu = 1; field(gpu, "uuid"); gpu++)
    for (int n = 0; n < MOST_SLICES; n++)
      if (item(gpu, "slices", n) == device) return gpu;
  return device;
}

static int is_slice(Gpu device) { return physical(device) != device; }

#define CHECK(gpu) do { \
    int status = initialised ? fault(physical(gpu), "nvml_fault") : UNINITIALIZED; \
    if (status) return status; \
  } while (0)

static int give_number(Gpu gpu, const char *key, unsigned *out) {
  CHECK(gpu);
  if (!field(gpu, key)) return NOT_SUPPORTED;
  *out = number(gpu, key, 0);
  return 0;
}

static int give_text(Gpu gpu, const char *key, char *out, unsigned size) {
  CHECK(gpu);
  if (!field(gpu, key)) return NOT_SUPPORTED;
  snprintf(out, size, "%s", field(gpu, key));
  return 0;
}

static Gpu listed(unsigned index) { return permitted("nvml", index); }

static int any_is_lost(void) {
  for (Gpu gpu = 1; field(gpu, "uuid"); gpu++)
    if (number(gpu, "nvml_fault", 0) == GPU_IS_LOST) return 1;
  return 0;
}

#ifdef STUB
int nvmlInit_v2(void) {
  puts("WARNING: this is a stub library");
  return DRIVER_NOT_LOADED;
}
const char *nvmlErrorString(int status) { return "\nWARNING:\n\nthis is a stub library\n"; }
#else
int nvmlInit_v2(void) {
  int status = fault(HOST, "nvml_init_fault");
  initialised |= !status;
  return status;
}
const char *nvmlErrorString(int status) { return "stand-in error"; }
#endif

int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return give_text(HOST, "driver", out, size); }
int nvmlSystemGetCudaDriverVersion(unsigned *out) { return give_number(HOST, "cuda_version", out); }

int nvmlDeviceGetCount_v2(unsigned *count) {
  CHECK(HOST);
  for (*count = 0; listed(*count);) ++*count;
  return 0;
}
int nvmlDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu *gpu) {
  if (!(*gpu = listed(index))) return INVALID_ARGUMENT;
  CHECK(*gpu);
  return 0;
}
int nvmlDeviceGetHandleByIndex(unsigned index, Gpu *gpu) { return nvmlDeviceGetHandleByIndex_v2(index, gpu); }

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, Gpu *gpu) {
  unsigned domain, bus, slot;
  if (sscanf(address, "%x:%x:%x", &domain, &bus, &slot) != 3) return INVALID_ARGUMENT;
  for (int n = 0; (*gpu = listed(n)); n++)
    if (number(*gpu, "domain", 0) == domain && number(*gpu, "bus", -1) == bus) {
      CHECK(*gpu);
      return 0;
    }
  return NOT_FOUND;
}

/* Unlike the other two ways to get a handle, this fails if any GPU is lost. */
int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu *gpu) {
  if (any_is_lost()) return GPU_IS_LOST;
  for (*gpu = 1; field(*gpu, "uuid"); ++*gpu)
    if (!strcmp(field(*gpu, "uuid"), uuid)) {
      CHECK(*gpu);
      return 0;
    }
  return NOT_FOUND;
}

int nvmlDeviceGetName(Gpu gpu, char *out, unsigned size) { return give_text(gpu, "name", out, size); }
int nvmlDeviceGetUUID(Gpu gpu, char *out, unsigned size) { return give_text(gpu, "uuid", out, size); }
int nvmlDeviceGetMinorNumber(Gpu gpu, unsigned *out) { return give_number(gpu, "minor", out); }
int nvmlDeviceGetPersistenceMode(Gpu gpu, unsigned *out) { return give_number(gpu, "persistence", out); }
int nvmlDeviceGetEccMode(Gpu gpu, unsigned *now, unsigned *next) { return give_number(gpu, "ecc", now); }

int nvmlDeviceGetCudaComputeCapability(Gpu gpu, unsigned *major, unsigned *minor) {
  *minor = number(gpu, "capability_minor", 0);
  return give_number(gpu, "capability_major", major);
}

int nvmlDeviceGetMemoryInfo(Gpu gpu, unsigned long long *total_free_used) {
  unsigned mib = 0;
  int status = give_number(gpu, "memory_mib", &mib);
  total_free_used[0] = (unsigned long long)mib << 20;
  total_free_used[2] = number(gpu, "used_mib", 0) << 20;
  return status;
}

int nvmlDeviceGetPciInfo_v3(Gpu gpu, Pci *pci) {
  pci->domain = number(gpu, "domain", 0);
  return give_number(gpu, "bus", &pci->bus);
}

int nvmlDeviceGetCpuAffinity(Gpu gpu, unsigned words, unsigned long *mask) {
  CHECK(gpu);
  if (!field(gpu, "cpus")) return NOT_SUPPORTED;
  for (int n = 0, cpu; (cpu = item(gpu, "cpus", n)) >= 0; n++)
    if (cpu / 64 < (int)words) mask[cpu / 64] |= 1UL << cpu % 64;
  return 0;
}

int nvmlDeviceGetTopologyCommonAncestor(Gpu one, Gpu other, unsigned *level) {
  CHECK(one);
  CHECK(other);
  *level = item(one, "pcie", other - 1);
  return field(one, "pcie") ? 0 : NOT_SUPPORTED;
}

/* `nvlinks` lists the line at the far end of each link, with 0 for a switch. */
int nvmlDeviceGetNvLinkState(Gpu gpu, unsigned link, unsigned *active) {
  CHECK(gpu);
  *active = 1;
  return item(gpu, "nvlinks", link) >= 0 ? 0 : field(gpu, "nvlinks") ? INVALID_ARGUMENT : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Gpu gpu, unsigned link, unsigned *type) {
  CHECK(gpu);
  *type = item(gpu, "nvlinks", link) ? 0 : 2;
  return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu gpu, unsigned link, Pci *pci) {
  CHECK(gpu);
  Gpu peer = item(gpu, "nvlinks", link);
  pci->domain = number(peer, "domain", 0);
  pci->bus = number(peer, "bus", 0xfe);
  return 0;
}

/* `slices` lists the line of each MIG device, with 0 for an empty place. */
int nvmlDeviceGetMigMode(Gpu gpu, unsigned *now, unsigned *next) {
  CHECK(gpu);
  *now = *next = 1;
  return field(gpu, "slices") ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Gpu gpu, unsigned *count) {
  *count = field(gpu, "slices") ? MOST_SLICES : 0;
  return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Gpu gpu, unsigned index, Gpu *slice) {
  return (*slice = item(gpu, "slices", index)) > 0 ? 0 : NOT_FOUND;
}

/* Slices that share a `gpu_instance` differ in their `compute_instance`. */
static unsigned gpu_instance(Gpu device) {
  return is_slice(device) ? number(device, "gpu_instance", device) : ~0u;
}

static unsigned compute_instance(Gpu device) {
  return is_slice(device) ? number(device, "compute_instance", 0) : ~0u;
}

int nvmlDeviceGetGpuInstanceId(Gpu device, unsigned *id) {
  *id = gpu_instance(device);
  return is_slice(device) ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeInstanceId(Gpu device, unsigned *id) {
  *id = compute_instance(device);
  return is_slice(device) ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetUtilizationRates(Gpu gpu, unsigned *gpu_and_memory) {
  CHECK(gpu);
  if (field(physical(gpu), "slices")) return NOT_SUPPORTED;
  return give_number(gpu, "busy_percent", gpu_and_memory);
}

/* `pid_mib` lists the memory of each of `pids`. */
int nvmlDeviceGetComputeRunningProcesses_v2(Gpu gpu, unsigned *count, void *out) {
  struct { unsigned pid; unsigned long long bytes; unsigned instances[2]; } *processes = out;
  CHECK(gpu);
  unsigned room = *count;
  for (*count = 0; item(gpu, "pids", *count) > 0; ++*count)
    if (*count < room) {
      processes[*count].pid = item(gpu, "pids", *count);
      long long mib = item(gpu, "pid_mib", *count);
      processes[*count].bytes = mib < 0 ? VALUE_NOT_AVAILABLE : (unsigned long long)mib << 20;
    }
  return *count > room ? TOO_SMALL : 0;
}

#ifndef R470
int nvmlDeviceGetNumaNodeId(Gpu gpu, unsigned *out) { return give_number(gpu, "numa", out); }

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu gpu, unsigned *count, void *out) {
  return nvmlDeviceGetComputeRunningProcesses_v2(gpu, count, out);
}
#endif

/* A set hears once of each change to the `xid` or `xid_repeats` field of a GPU that it watches, or
 * of its slices. A slice's event comes on the GPU's handle, and a slice itself cannot be watched. */
typedef struct { char watched[MOST_LINES]; long long seen[MOST_LINES]; } Events;
typedef struct { Gpu gpu; unsigned long long type, xid; unsigned gpu_instance, compute_instance; } Event;

static long long xid_state(Gpu line) { return number(line, "xid_repeats", 0) << 32 | number(line, "xid", 0); }

int nvmlEventSetCreate(Events **set) { return !(*set = calloc(1, sizeof **set)); }
int nvmlEventSetFree(Events *set) { free(set); return 0; }

int nvmlDeviceRegisterEvents(Gpu gpu, unsigned long long types, Events *set) {
  CHECK(gpu);
  if (is_slice(gpu)) return NOT_SUPPORTED;
  for (Gpu line = 1; types & XID_EVENT && field(line, "uuid"); line++)
    if (physical(line) == gpu) {
      set->watched[line] = 1;
      set->seen[line] = xid_state(line);
    }
  return 0;
}

/* With no event ready, this fails if any GPU is lost, whether or not the set watches it. */
int nvmlEventSetWait_v2(Events *set, Event *event, unsigned timeout_ms) {
  for (unsigned waited_ms = 0;; waited_ms += 20, usleep(20000)) {
    for (Gpu line = 1; line < MOST_LINES; line++) {
      long long state = set->watched[line] ? xid_state(line) : 0;
      if (state != set->seen[line]) {
        set->seen[line] = state;
        unsigned xid = (unsigned)state;
        *event = (Event){physical(line), XID_EVENT, xid, gpu_instance(line), compute_instance(line)};
        return 0;
      }
    }
    if (any_is_lost()) return GPU_IS_LOST;
    if (waited_ms >= timeout_ms) return TIMEOUT;
  }
}
