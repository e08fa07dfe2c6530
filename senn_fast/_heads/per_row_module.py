"""The head of a self-explaining network, as a torch module."""

from torch import Tensor, nn

from senn_fast._core import options


class PerRowHead(nn.Module):
    """A linear head whose weights differ from row to row: ``logits = link(a) @ theta + bias``.

    It is the head of a self-explaining neural network (Alvarez-Melis and Jaakkola 2018). It also
    describes a hybrid bottleneck, whose residual is ``bias``, and a concept embedding model with a
    linear top. Pass ``context=(theta,)`` or ``context=(theta, bias)`` with it, and its searches
    run on the native kernels.

    Args:
        link: ``"sigmoid"`` applies a sigmoid to the activations first.
    """

    def __init__(self, link: str | None = None) -> None:
        super().__init__()
        self.link = options.link(link)

    def forward(self, activations: Tensor, theta: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return the ``(N, M)`` logits, given shapes ``(N, C)``, ``(N, C, M)`` and ``(N, M)``."""
        features = activations.sigmoid() if self.link else activations
        logits = (features.unsqueeze(-2) @ theta).squeeze(-2)
        return logits if bias is None else logits + bias

    def extra_repr(self) -> str:
        return f"link={self.link!r}"
