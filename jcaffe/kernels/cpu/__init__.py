"""Holds the CPU's kernels: Python that emits LLVM code, which XLA runs as custom calls.

A kernel reads its sizes at run time, so a process compiles each one once, whatever nets and shapes it meets.

| Module | Its job |
|---|---|
| `processor`, `tuning` | The vector unit, and every tuning constant |
| `emitter`, `linker` | From Python's operators to LLVM's text, and from that to machine code |
| `custom_call` | XLA's calling convention and its thread pool |
| `direct_call` | Calls on NumPy arrays, for the kernels that prepare batches: `pixels`, `uniform` and `merging` |
| `tile` | The one inner loop, which keeps a tile of results in registers |
| `sources`, `octree` | Where the rows that a result reads lie: in a sliding window, or at an octree's neighbours |
| `gather`, `outer`, `winograd` | Convolution and pooling; weight gradients; Winograd's convolution |
| the others | One kernel or family each |
"""
