"""Slow, plain float64 NumPy versions of what the kernels compute."""

import numpy as np

import pointsparse as ps


def taps(in_shape, out_shape, kernel, stride, before, dilation):
    """Every (tap, input cell, output cell) of a window."""
    for tap in np.ndindex(*kernel):
        for out in np.ndindex(*out_shape):
            cell = np.multiply(out, stride) - before + np.multiply(tap, dilation)
            if (cell >= 0).all() and (cell < in_shape).all():
                yield tap, (slice(None), *cell), (slice(None), *out)


def convolve(x, weight, links, out_shape):
    y = np.zeros((len(x), *out_shape, weight.shape[-1]))
    for tap, source, target in links:
        y[target] += x[source] @ weight[tap]
    return y


def convolution_gradients(x, weight, links, gradient):
    of_x, of_weight = np.zeros(x.shape), np.zeros(weight.shape)
    for tap, source, target in links:
        of_x[source] += gradient[target] @ weight[tap].T
        of_weight[tap] += x[source].T @ gradient[target]
    return of_x, of_weight


def finite_differences(function, array, step=1e-6):
    """The gradient of the scalar `function()` with respect to `array`, which it reads."""
    gradient = np.zeros(array.shape)
    for index in np.ndindex(*array.shape):
        value = array[index]
        array[index] = value + step
        above = function()
        array[index] = value - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = value
    return gradient


def check_op(ours, reference, *arrays):
    """Compare values with the NumPy `reference`, and gradients with its finite differences."""
    tensors = [ps.tensor(array, requires_grad=True) for array in arrays]
    result, expected = ours(*tensors), np.asarray(reference(*arrays))
    assert result.shape == expected.shape
    assert result.dtype == np.float64
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-10, atol=1e-12)
    seed = np.random.default_rng(1).standard_normal(expected.shape)
    result.backward(seed)
    for tensor, array in zip(tensors, arrays, strict=True):
        slope = finite_differences(lambda: (reference(*arrays) * seed).sum(), array)
        np.testing.assert_allclose(tensor.grad.numpy(), slope, rtol=1e-5, atol=1e-6)
