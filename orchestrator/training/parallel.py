"""Data parallelism, applied from outside a method.

Only the backbone's work is shared. Its features are gathered, and every worker computes the loss of the whole
batch, so a method is written for one device and its result does not depend on the number of workers.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_leader() -> bool:
    return not dist.is_initialized() or dist.get_rank() == 0


def own_share() -> slice:
    """Every N-th row, which gives each worker an equal part of each domain's block."""
    return slice(dist.get_rank() if dist.is_initialized() else 0, None, world_size())


def from_leader(value: Any) -> Any:
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def in_any_worker(holds: bool, device: torch.device) -> bool:
    """Whether something is true in at least one of the trial's workers. All of them must ask."""
    count = torch.tensor(float(holds), device=device)
    if world_size() > 1:
        dist.all_reduce(count)
    return bool(count)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, share: Tensor, total: int) -> Tensor:
        whole = share.new_zeros(total, *share.shape[1:])
        whole[own_share()] = share
        dist.all_reduce(whole)
        return whole

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # DDP averages the workers' gradients, and these are parts of one sum.
        return gradient[own_share()] * world_size(), None


def gather(share: Tensor, total: int) -> Tensor:
    """All `total` rows from each worker's share of them."""
    return share if world_size() == 1 else _Gather.apply(share, total)


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """Average the gradients of the heads, of which every worker has a copy.

    They agree already but for rounding, which would let the copies drift apart.
    """
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if gradients:
        flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
        dist.all_reduce(flat)
        flat /= world_size()
        for gradient, mean in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))


class _SharedNorm(torch.autograd.Function):
    """Batch normalisation with given statistics of the whole batch, differentiated through them."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        var: Tensor,
        count: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, var, count)
        ctx.eps = eps
        return torch.batch_norm(x, weight, bias, mean, var, False, 0.0, eps, torch.backends.cudnn.enabled)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, var, count = ctx.saved_tensors
        inverse_std = torch.rsqrt(var + ctx.eps)
        direct, d_weight, d_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, mean, var, mean, inverse_std, False, ctx.eps, [True, True, True]
        )
        totals = torch.stack([d_weight, d_bias])
        dist.all_reduce(totals)
        through_var, through_mean = totals * (weight * inverse_std / count)
        slope = through_var * inverse_std
        shape = (1, -1) + (1,) * (x.dim() - 2)
        correction = torch.addcmul((through_mean - slope * mean).view(shape), x, slope.view(shape))
        return direct.sub_(correction), d_weight, d_bias, None, None, None, None


def _shared_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return F.batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    with torch.no_grad():
        n = input.numel() // input.shape[1]
        mean, var = (each.double() for each in torch.batch_norm_update_stats(input.float(), None, None, 0.0))
        sums = torch.stack([mean, var + mean**2, torch.ones_like(mean)]) * n
        dist.all_reduce(sums)
        mean = sums[0] / sums[2]
        mean, var, count = mean.float(), (sums[1] / sums[2] - mean**2).clamp_min(0).float(), sums[2].float()
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(var * count / (count - 1), momentum)
    weight = torch.ones_like(mean) if weight is None else weight
    bias = torch.zeros_like(mean) if bias is None else bias
    return _SharedNorm.apply(input, weight, bias, mean, var, count, eps)


class _SharingStatistics(TorchFunctionMode):
    """Makes batch normalisation use the statistics of all workers' images."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (_shared_batch_norm if func is F.batch_norm else func)(*args, **kwargs or {})


def _call_sharing_statistics(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with _SharingStatistics():
        return forward(x)


def share_statistics(network: nn.Module, device: torch.device) -> nn.Module:
    """The network, with every BatchNorm taking its statistics from all workers' images.

    GPUs get torch's SyncBatchNorm, through timm, which keeps the activations that it fuses into a norm.
    SyncBatchNorm refuses CPUs, so those get the slower version above.
    """
    if device.type == "cuda":
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(network)
    for module in network.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.forward = partial(_call_sharing_statistics, module.forward)  # type: ignore[method-assign]
    return network


def replicate(network: nn.Module) -> nn.Module:
    """The network under DDP. Its buffers are not broadcast, since shared statistics keep them equal.

    Newer versions of torch warn about that option's name, but torch 2.11 has no other.
    """
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return DistributedDataParallel(network, broadcast_buffers=False)
