/* A stand-in libnvidia-ml.so.1. A handle is the device's line in the machine file. */
#include "machine.h"

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, TIMEOUT = 10 };
typedef intptr_t Gpu;
typedef struct {
  char legacy[16];
  unsigned domain, bus, device, ids[2];
  char text[32];
} Pci;

#define CHECK(gpu) do { int status = fault(gpu, "nvml_fault"); if (status) return status; } while (0)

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

int nvmlInit_v2(void) { return fault(HOST, "nvml_init_fault"); }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int status) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return give_text(HOST, "driver", out, size); }
int nvmlSystemGetCudaDriverVersion(unsigned *out) { return give_number(HOST, "cuda_version", out); }

int nvmlDeviceGetCount_v2(unsigned *count) {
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

int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu *gpu) {
  for (*gpu = 1; field(*gpu, "uuid"); ++*gpu)
    if (!strcmp(field(*gpu, "uuid"), uuid)) return fault(*gpu, "nvml_fault");
  return NOT_FOUND;
}

int nvmlDeviceGetName(Gpu gpu, char *out, unsigned size) { return give_text(gpu, "name", out, size); }
int nvmlDeviceGetUUID(Gpu gpu, char *out, unsigned size) { return give_text(gpu, "uuid", out, size); }
int nvmlDeviceGetMinorNumber(Gpu gpu, unsigned *out) { return give_number(gpu, "minor", out); }
int nvmlDeviceGetNumaNodeId(Gpu gpu, unsigned *out) { return give_number(gpu, "numa", out); }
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
  if (!field(gpu, "cpus")) return NOT_SUPPORTED;
  for (int n = 0, cpu; (cpu = item(gpu, "cpus", n)) >= 0; n++)
    if (cpu / 64 < (int)words) mask[cpu / 64] |= 1UL << cpu % 64;
  return 0;
}

int nvmlDeviceGetTopologyCommonAncestor(Gpu one, Gpu other, unsigned *level) {
  CHECK(other);
  *level = item(one, "pcie", other - 1);
  return field(one, "pcie") ? 0 : NOT_SUPPORTED;
}

/* `nvlinks` lists the line at the far end of each link, with 0 for a switch. */
int nvmlDeviceGetNvLinkState(Gpu gpu, unsigned link, unsigned *active) {
  *active = 1;
  return item(gpu, "nvlinks", link) >= 0 ? 0 : field(gpu, "nvlinks") ? INVALID_ARGUMENT : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Gpu gpu, unsigned link, unsigned *type) {
  *type = item(gpu, "nvlinks", link) ? 0 : 2;
  return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu gpu, unsigned link, Pci *pci) {
  Gpu peer = item(gpu, "nvlinks", link);
  pci->domain = number(peer, "domain", 0);
  pci->bus = number(peer, "bus", 0xfe);
  return 0;
}

/* `slices` lists the line of each MIG device, with 0 for an empty place. */
int nvmlDeviceGetMigMode(Gpu gpu, unsigned *now, unsigned *next) {
  *now = *next = 1;
  return field(gpu, "slices") ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Gpu gpu, unsigned *count) {
  *count = 7;
  return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Gpu gpu, unsigned index, Gpu *slice) {
  return (*slice = item(gpu, "slices", index)) > 0 ? 0 : NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(Gpu gpu, unsigned *gpu_and_memory) {
  return give_number(gpu, "busy_percent", gpu_and_memory);
}

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu gpu, unsigned *count, void *out) {
  struct { unsigned pid; unsigned long long bytes; unsigned instances[2]; } *processes = out;
  CHECK(gpu);
  unsigned room = *count;
  for (*count = 0; item(gpu, "pids", *count) > 0; ++*count)
    if (*count < room) {
      processes[*count].pid = item(gpu, "pids", *count);
      processes[*count].bytes = number(gpu, "used_mib", 0) << 20;
    }
  return *count > room ? TOO_SMALL : 0;
}

/* A set hears once of each change to the `xid` field of a GPU that it watches. */
typedef struct { char watched[256]; long long seen[256]; } Events;

int nvmlEventSetCreate(Events **set) { return !(*set = calloc(1, sizeof **set)); }
int nvmlEventSetFree(Events *set) { free(set); return 0; }

int nvmlDeviceRegisterEvents(Gpu gpu, unsigned long long types, Events *set) {
  set->watched[gpu] = 1;
  set->seen[gpu] = number(gpu, "xid", 0);
  return 0;
}

int nvmlEventSetWait_v2(Events *set, unsigned long long *gpu_type_data, unsigned timeout_ms) {
  for (unsigned waited_ms = 0;; waited_ms += 20, usleep(20000)) {
    for (int gpu = 1; gpu < 256; gpu++)
      if (set->watched[gpu] && number(gpu, "xid", 0) != set->seen[gpu]) {
        gpu_type_data[0] = gpu;
        gpu_type_data[1] = 8;
        gpu_type_data[2] = set->seen[gpu] = number(gpu, "xid", 0);
        return 0;
      }
    if (waited_ms >= timeout_ms) return TIMEOUT;
  }
}
