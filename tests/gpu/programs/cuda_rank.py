"""A rank that takes the GPU at LOCAL_RANK, reports a kernel's result, and keeps the GPU busy."""

import ctypes

import libcuda
import report

_THREADS, _ROUNDS = 256, 1 << 18
# Thread i adds i to its sum `rounds` times. The driver compiles this for any GPU.
# Each step is stored as volatile, so that the loop is not folded into one multiplication.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry add_up(.param .u64 sums, .param .u32 rounds)
{
    .reg .pred %more;
    .reg .u32 %thread, %left, %sum;
    .reg .u64 %base, %at;

    ld.param.u64 %base, [sums];
    ld.param.u32 %left, [rounds];
    cvta.to.global.u64 %base, %base;
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %at, %thread, 4, %base;
    mov.u32 %sum, 0;
again:
    add.u32 %sum, %sum, %thread;
    st.volatile.global.u32 [%at], %sum;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    ret;
}
"""


def main():
    libcuda.call("cuInit", 0)
    device = libcuda.get("cuDeviceGet", report.LOCAL_RANK)
    libcuda.call("cuCtxSetCurrent", libcuda.get("cuDevicePrimaryCtxRetain", device))
    kernel = libcuda.get("cuModuleGetFunction", libcuda.get("cuModuleLoadData", PTX), b"add_up")
    memory, rounds = libcuda.get("cuMemAlloc_v2", report.MEMORY_MIB << 20), ctypes.c_uint(_ROUNDS)
    arguments = (ctypes.c_void_p * 2)(ctypes.addressof(memory), ctypes.addressof(rounds))

    def run_kernel():
        libcuda.call("cuLaunchKernel", kernel, 1, 1, 1, _THREADS, 1, 1, 0, None, arguments, None)
        libcuda.call("cuCtxSynchronize")

    run_kernel()
    sums = (ctypes.c_uint * _THREADS)()
    libcuda.call("cuMemcpyDtoH_v2", sums, memory, ctypes.sizeof(sums))
    assert list(sums) == [thread * _ROUNDS for thread in range(_THREADS)], list(sums)
    report.write()
    while not report.told_to_stop():
        run_kernel()


main()
