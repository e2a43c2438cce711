"""Lists every tuning constant of the CPU's kernels. Sizes count floats, and work counts vector instructions."""

# Threads
WORK_FOR_A_THREAD = 20_000  # less is done sooner than another thread can join in
TASKS_FOR_A_THREAD = 4  # so that a thread that starts late or runs slowly holds up no other
MOST_THREADS = 256
SPINS = 256  # after which a waiting thread offers its core to others
WAIT = 200_000  # nanoseconds for which a worker waits for the next kernel

# Memory
HUGE_PAGE_BYTES = 2**20  # a result of this size asks for huge pages
SCRATCH_ALIGNMENT = 1024  # a page, so that no core prefetches another's scratch memory
L1, L2 = 8_192, 131_072  # what a kernel counts on keeping in each cache

# The tile of results in registers is this many rows by up to this many vectors, by the number of registers.
TILE_ROWS = (6, 4, 2)
TILE_VECTORS = {16: 2, 32: 4}

# Convolution
PASS_WEIGHTS = 65_536  # of one panel that are used before the sums go to memory
BLOCK_INPUTS = 65_536  # of the rows that one panel of weights serves before the next is read
BLOCK_ROWS = (48, 384)  # the fewest and the most of those rows
SPAN_ROWS = 3_072  # a task has about so many at most
FEW_CHANNELS = 8  # below this an image is padded in memory, so that each row of a window is one run
LARGE_WEIGHTS = 2**23  # so many, unless they are packed already, are multiplied as they lie
OUTPUTS_FOR_A_WINDOW = 8  # if there are at least so many outputs for each window, which is then copied

# Weight gradients
OUTER_BLOCK = 128  # rows that are summed in registers
OUTER_COLUMNS = 256  # of one task
OUTER_RESULTS = 65_536  # of one task
OUTER_PREFETCH = 4  # rows ahead
ALIASED_CHANNELS = 64  # rows of a multiple of so many are copied first, or they would share sets of the cache
MOST_SPLITS = 32  # partial sums. It depends on no number of threads, and so neither does the result

# Winograd's convolution
WINOGRAD_CHANNELS = 8  # the fewest inputs for which it can pay
TRANSFORM_WORK = 7.0  # for one vector of a tile, in or out
WEIGHT_WORK = 0.9  # to read one weight from memory
WEIGHT_TRANSFORM_WORK = 2.0  # and to transform it first, if that is done at each call
WINOGRAD_CACHED_WEIGHTS = 100_000  # up to so many stay in the cache from block to block
WINOGRAD_BLOCK = 65_536  # transformed values of a block of tiles
WINOGRAD_TILES = (12, 96)  # the fewest in a block, if the weights stay in the cache and if they do not
WINOGRAD_RANGE = 2.0**15  # a tile with this many times the energy of one of its windows' pixels is computed directly
WINOGRAD_GRADIENT_RANGE = 2.0**10  # and a weight gradient, if that holds on average over its tiles
WINOGRAD_GRADIENT_CHANNELS = 48  # the fewest inputs and outputs for which it pays there

# Inner products
FEW_ROWS = 3  # up to so many, the weights are read as vectors, and once

# Kernels that go through rows one by one
ROWWISE_BLOCK = 32_768
ROWWISE_RUN = 16  # rows that are summed apart first, as one long sum of like terms drifts

# Batches of images
PIXEL_PREFETCH = 1024  # results ahead, as a batch is larger than the caches
