"""Peak memory of every operation with a sparse result, forward and backward, on vast shapes.

python benchmarks/sparse_memory.py

Each case runs all its operations in one process, whose whole peak is reported: Python, Numba and
the inputs included. Needs Linux or macOS.
"""

import multiprocessing
import resource
import sys

import numpy as np

import pointsparse as ps

S, nn, F = ps.sparse, ps.sparse.nn, ps.sparse.nn.functional
UNARY = (
    "sin tan asin atan sinh tanh asinh atanh sqrt square log1p abs neg expm1 deg2rad rad2deg isnan"
)
rng = np.random.default_rng(0)


def random_coo(indices, shape, *block):
    values = rng.random((len(indices[0]), *block), np.float32)
    return S.sparse_coo_tensor(indices, values, (*shape, *block), stop_gradient=False)


def any_layout(x, y):
    """`mask_as` and `divide` by a tensor are left out: one takes the dense shape, one fills it."""
    yield from (getattr(S, name)(x) for name in UNARY.split())
    yield from (f(x) for f in (F.relu, F.relu6, F.leaky_relu, F.softmax, S.sum))
    yield from (f(x, y) for f in (S.add, S.subtract, S.multiply))
    yield from (f(x, 2.5) for f in (S.pow, S.multiply, S.divide))
    yield S.cast(x, "int32", "float64")
    yield S.sum(x, -1)
    yield S.slice(x, [1], [5], [-1])
    yield S.reshape(x, [x.shape[1], -1, *x.values().shape[1:]])
    yield S.transpose(x, [1, 0, *range(2, x.ndim)])


def matrices(x, y):
    yield from any_layout(x, y)
    turn = [*range(x.ndim - 2), -1, -2]
    yield S.matmul(x, S.transpose(y, turn))
    yield S.addmm(S.matmul(x, S.transpose(y, turn)), y, S.transpose(x, turn))


def square_matrix():
    x, y = (random_coo(rng.integers(10**6, size=(2, 10**6)), (10**6, 10**6)) for _ in range(2))
    yield from (f(x) for f in (S.coalesce, lambda x: F.softmax(x, 0), lambda x: S.sum(x, 0)))
    yield from matrices(x, y)
    x, y = (t.to_sparse_csr().detach() for t in (x, y))
    x.stop_gradient = y.stop_gradient = False
    yield x.to_sparse_coo(2)
    yield from matrices(x, y)
    yield S.masked_matmul(
        *(ps.tensor(rng.random(s, np.float32), True) for s in ((10**6, 4), (4, 10**6))), x
    )


def image():
    """Made anew for each layer, since a tensor keeps the kernel maps that start from it."""
    indices = rng.integers([[1], [10**6], [10**6]], size=(3, 10**6))
    return random_coo(indices, (1, 10**6, 10**6), 1)


def square_image():
    layers = nn.SubmConv2D(1, 1, 3), nn.Conv2D(1, 1, 3, 2, 1), nn.Conv2DTranspose(1, 1, 2, 2)
    yield from (layer(image()) for layer in layers)
    yield nn.BatchNorm(1)(image())
    yield S.concat([image(), image()])


def dilating_conv():
    """The sites are isolated, so the result has nine times as many."""
    yield nn.Conv2D(1, 1, 3)(image())


def kitti_grids():
    shape = (64, 41, 1600, 1408)
    sites = (
        np.array(shape)[:, None] - rng.integers(1, [[2], [4], [4], [4]], (4, 9)) for _ in range(4)
    )
    x, y, a, b = (
        random_coo(s, shape, *block) for s, block in zip(sites, ([4], [4], [], []), strict=True)
    )
    yield from any_layout(x, y)
    yield from matrices(a, b)
    yield from (F.softmax(x, axis) for axis in range(5))
    layers = nn.SubmConv3D(4, 8, 3), nn.Conv3D(4, 8, 3), nn.Conv3DTranspose(4, 8, 2, 2)
    layers += nn.MaxPool3D(2), nn.AvgPool3D(2), nn.BatchNorm(4), nn.SyncBatchNorm(4), S.coalesce
    yield from (layer(x) for layer in layers)
    yield nn.InverseConv3D(4, 4, 2, 2)(F.max_pool3d(x, 2), x)
    yield S.concat([x, y])
    yield S.reshape(a, [64, -1, 1408]).to_sparse_csr()


def measure(case):
    operations = 0
    for result in case():
        (result.cols if result.is_sparse_csr() else result.indices)()
        if not result.stop_gradient:
            result.backward()
        operations += 1
        del result
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(f"{case.__name__:<14} {operations:3} operations, peak {peak / 1e6:5.0f} MB", flush=True)


if __name__ == "__main__":
    for case in square_matrix, square_image, dilating_conv, kitti_grids:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=[case])
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
