"""What stops one process: CUDA and HIP, Python, the C++ runtime, the loader and the operating system."""

from fabriccheck.triage.signatures.base import HARMLESS, QUIET, Signature, Source, phrases

_CAUGHT = r"(?i)warn|caught|catch|retry|recover|avoid|prevent|\bexcept\b|\bif\b"
_GAVE_UP = r"(?!.*(?i:retrying|skipping|reducing|halving|falling back))"
# What launchers, log collectors and progress bars leave before a line: srun, torchrun, mpirun, Ray, time stamps,
# Docker Compose, containerd, a quote, pytest and indentation.
_PREFIX = r"(?:^|: |\]:?|>:|\) |[\]Z|] |\d:\d\d[\d.,:+-]*\s|\t|std(?:err|out) F |^> |^E +|^ {1,4})"
_CLASS = rf"{_PREFIX}(?:\w+\.)*_?(?P<name>[A-Z]\w*)$"
_MESSAGE = r"(?P<message>.{0,400})"
# Calls whose failure a script does not survive.
_WHOLE_JOB = r"(  (sys\.exit\()?\w*(main|train|run)\w*|ray\.get|(trainer|tuner)\.fit)"
_LOGGED = rf"(?i:warn)|{HARMLESS}|\[ (?:RUN| +OK) +\]|\b(?:Lustre|LNet)$"  # also a test's name, and the kernel's
# A socket is never full: a program that reads too little from one prints whatever errno last held.
_NOT_ON_A_NIC = rf"{HARMLESS}|ibv_|mlx5|NET/|OFI|UCX|rdma|fallocate|shm|\b(?:client|server) (?:read|write)"

_GPU = [
    *(
        Signature("oom", f"{gpu} out of memory", f"RuntimeError: {gpu} out of memory.", _GAVE_UP, unless=_CAUGHT)
        for gpu in ("CUDA", "HIP", "NPU", "XPU")
    ),
    Signature(
        "oom",
        "out of memory",
        "NCCL WARN Cuda failure 2 'out of memory'",
        _GAVE_UP,
        r"(?:(?:CUDA|HIP) error: |(?i:cuda|hip) (?:failure|error).{0,80}')$",
        QUIET,
    ),
    Signature("oom", "CUBLAS_STATUS_ALLOC_FAILED", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED", "", "error: $", _CAUGHT),
    *phrases("oom", "NCCL WARN «Failed to CUDA calloc» 10485760 bytes"),
    Signature(
        "gpu_error",
        "uncorrectable ",
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        r"(?:ECC|NVLink) error",
        r"(?i)(?:error:|failure) .{0,24}$",
    ),
    *phrases(
        "gpu_error",
        "GPU 0000:3B:00.0: «GPU is lost».",
        "«Unable to determine the device handle for GPU»0000:3B:00.0: Unknown Error",
        "«HW Exception by GPU» node-2",
        unless="",
    ),
    *phrases("gpu_kernel", "«Memory access fault by GPU» node-2 on address 0x1", unless=""),
    *phrases("failure", "«Memory access fault by GPU» node-2", unless=""),  # ROCm always aborts after it
    *phrases(
        "gpu_driver",
        "Cuda failure 'CUDA «driver version is insufficient» for CUDA runtime version'",
        "RuntimeError: The NVIDIA «driver on your system is too old» (found version 11040).",
        "Error 803: system has «unsupported display driver / cuda driver combination»",
        "Error 804: «forward compatibility was attempted on non supported HW»",
        "Failed to initialize NVML: «Driver/library version mismatch»",
        "CUDA error: the provided «PTX was compiled with an unsupported toolchain».",
        "NVIDIA-SMI has failed because it «couldn't communicate with the NVIDIA driver».",
    ),
    *phrases(
        "no_gpu",
        "RuntimeError: CUDA error: «invalid device ordinal»",
        "RuntimeError: «No CUDA GPUs are available»",
        "CUDA error: all CUDA-capable devices are «busy or unavailable»",
        "ValueError: ProcessGroupNCCL is only supported with GPUs, «no GPUs found»!",
        "«Invalid number of GPUs»: 8 requested but only 4 were found.",
    ),
    *phrases("no_gpu", "Cuda failure '«no CUDA-capable device is detected»'", unless=rf"{HARMLESS}|cuInit"),
    *phrases(
        "gpu_architecture",
        "CUDA error: «no kernel image is available» for execution on the device",
        "NCCL WARN Cuda failure '«invalid device function»'",
        "NCCL WARN Cuda failure '«named symbol not found»'",
    ),
    *phrases("nvlink", "Test CUDA failure common.cu:1 '«system not yet initialized»'", unless=QUIET),
    *phrases(
        "gpu_peer_access",
        "Cuda failure 217 '«peer access is not supported between these two devices»'",
        "Cuda failure '«peer mapping resources exhausted»'",
    ),
    *phrases(
        "gpu_kernel",
        "CUDA error: an «illegal memory access was encountered»",
        "CUDA error: «device-side assert triggered»",
        unless=rf"{QUIET}|\braise ",  # no process gets over these, at whatever level it logs them
    ),
    *(
        Signature(
            "cuda_call",
            anchor,
            f"init.cc:1 NCCL WARN {anchor}999 'unknown error'",
            r"[^']{0,80}'(?!out of memory|driver shutting)\w",
            unless=rf"{HARMLESS}|(?:net|net_ib|gdrwrap|plugin)\.\w+:",  # there, it is GPUDirect that failed
        )
        for anchor in ("Cuda failure ", "CUDA failure ", "HIP failure ")
    ),
    *(
        Signature(
            "cuda_call",
            f"{lead} CUDA error: ",
            f"{lead} CUDA error: unknown error",
            r"(?!out of memory|driver shutting|an illegal|device-side|uncorrectable|the launch timed)\w",
        )
        for lead in ("terminated with exception:", "what(): ")
    ),
    *phrases("cuda_call", "CUDA error: «Invalid access of peer GPU memory» over nvlink or a hardware error"),
    *phrases("cuda_in_nccl", "RuntimeError: NCCL error in: x.cpp:1, «unhandled cuda error», NCCL version 2.21.5"),
    *phrases("no_cuda_library", "NCCL WARN «Failed to find CUDA library» libcuda.so"),
]

_PYTHON = [
    Signature("oom", "MemoryError", "MemoryError", rf"(?::|\s*$){_GAVE_UP}", unless=rf"{_CAUGHT}|raise "),
    Signature(
        "oom",
        "DefaultCPUAllocator: ",
        "RuntimeError: DefaultCPUAllocator: not enough memory",
        "can't allocate memory|not enough memory",
    ),
    Signature("crash", "Fatal Python error: ", "Fatal Python error: Bus error", "Segmentation|Bus error|Illegal"),
    Signature("exception", "Error: ", "ValueError: bad batch", _MESSAGE, _CLASS, _LOGGED),
    Signature("exception", "Error", "NotImplementedError", r"\s*$", _CLASS, _LOGGED, variants=(r" *\r?\n",)),
    *(
        Signature(
            "exception",
            module,
            f"triton{module}OutOfResources: too many stages",
            rf"(?P<name>[A-Z]\w*)(?<!Error)(?<!Exception): {_MESSAGE}",
            rf"{_PREFIX}[\w.]+$",
            _LOGGED,
        )
        for module in (".errors.", ".exceptions.")
    ),
    # Hyperscan seeks an anchor by its last eight bytes, and each line of a training log has "teration".
    Signature("exception", "StopIter", "StopIteration", r"ation\s*$", f"{_PREFIX}$", _LOGGED),
    Signature("exception", "Exception: ", "Exception: bad batch", _MESSAGE, rf"{_PREFIX}(?P<name>[\w.]*)$", _LOGGED),
    Signature(
        "main_frame",
        "(most recent call last):",
        'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    main()',
        variants=(rf"\s*\n.*(in _run_module_as_main|in <module>\s*\n.*{_WHOLE_JOB}\()",),
    ),
    *phrases(
        "chained",
        "«During handling of the above» exception, another exception occurred:",
        "The above exception was the «direct cause of the following» exception:",
        unless="",
    ),
    # PyTorch's exception hook marks the lines so, and the rank then ends.
    Signature("traceback", "]: Traceback (most", "[rank1]: Traceback (most recent call last):", before=r"\[rank\d+$"),
    *phrases(
        "shared_memory",
        "Unexpected bus error encountered in worker. This might be caused by «insufficient shared memory» (shm).",
        "RuntimeError: Bus error. It is possible that dataloader's «workers are out of shared memory».",
        "RuntimeError: «unable to write to file </torch_»1_2>: No space left on device (28)",
        "RuntimeError: «unable to allocate shared memory(shm)» for file </torch_1_2>: No space left on device (28)",
    ),
]

_SYSTEM = [
    Signature("oom", "std::bad_alloc", "MemoryError: std::bad_alloc", "", r"(?:instance of '|Error: )$", _CAUGHT),
    *phrases(
        "missing_library",
        "./train: «error while loading shared libraries»: libnccl.so.2: cannot open shared object file",
        "ERROR «Failed to load NCCL library» from libnccl.so.2.",
        "«Could not load library lib»cudnn_ops.so.9.",
        "./train: «symbol lookup error: »./train: undefined symbol: ncclCommSplit",
        "./train: /lib/libc.so.6: «version `GLIBC»_2.34' not found",
    ),
    *(
        Signature("missing_library", anchor, f"ImportError: x.so: {anchor}", before=r"\wError: ", unless=HARMLESS)
        for anchor in ("cannot open shared object file", "undefined symbol")
    ),
    *phrases(
        "no_space",
        "OSError: [Errno 28] «No space left on device»",
        "OSError: [Errno 122] «Disk quota exceeded»",
        unless=_NOT_ON_A_NIC,
    ),
    *phrases("open_files", "NCCL WARN Call to accept failed : «Too many open files»"),
    *phrases(
        "port_taken",
        "RuntimeError: The server socket has failed to listen. A«ddress already in use»",
        "code: -98, name: «EADDRINUSE»",
    ),
    *phrases(
        "failure",
        "«terminate called after throwing» an instance of 'c10::Error'",
        "*** «Check failure stack trace»: ***",
        "job.sh: line 9: 71 Aborted «(core dumped)» ./train",
    ),
    Signature(
        "crash", "Program received signal SIG", "Program received signal SIGSEGV: bad reference", "SEGV:|FPE:|BUS:"
    ),
    *phrases("interrupt", "«KeyboardInterrupt»"),
    Signature("failure", "Segmentation fault", "Segmentation fault", unless="srun: "),
    Signature("failure", " Killed  ", "job.sh: line 9: 71 Killed    ./train", before=r"line \d+: +\d+$"),
    *(
        Signature("rdma_frame", name, f" 2  /usr/lib/{name}.so.1(+0x1234) [0x7f00]", r"\.so[.\d]*(?:\(|\+0x)")
        for name in ("libibverbs", "libmlx5", "libuct_ib", "libfabric", "libnccl-net", "libefa", "libpsm2")
    ),
]

SOURCES = [
    Source("CUDA's and HIP's error strings, NVML, and PyTorch's wrappers of them", _GPU),
    Source("Python's tracebacks and fault handler; PyTorch's allocator and data loader", _PYTHON),
    Source("glibc's loader and strerror(), libstdc++, libgfortran, bash", _SYSTEM),
]
