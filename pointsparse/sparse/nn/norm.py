"""Batch normalisation over all sites of a batch."""

from pointsparse.nn.layers import Normalizing
from pointsparse.sparse.nn.convolution import is_present
from pointsparse.sparse.tensor import SparseCooTensor


class BatchNorm(Normalizing):
    """Normalises each channel and keeps the pattern. No sites leave the state alone.

    `use_global_stats=True` always uses the running statistics, `False` never, `None` in eval mode.
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: bool | None = None,
        bias_attr: bool | None = None,
        data_format: str = "NDHWC",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        if data_format not in ("NDHWC", "NHWC"):
            raise ValueError(f"data_format must be 'NDHWC' or 'NHWC', not {data_format!r}")
        affine = is_present("weight_attr", weight_attr), is_present("bias_attr", bias_attr)
        super().__init__(num_features, momentum, epsilon, *affine, use_global_stats)

    def forward(self, x: SparseCooTensor, *, relu: bool = False) -> SparseCooTensor:
        """`relu=True` applies a ReLU in the same pass over memory."""
        if x.dense_dim() != 1:
            raise ValueError(f"BatchNorm needs one dense dim, the channels; x has {x.dense_dim()}")
        x = x.coalesce()
        return x.with_values(self.normalize(x.values(), relu))
