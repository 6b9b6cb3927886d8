"""Two rivals that are special cases of sharing support vectors."""

from typing import Literal

from segtransfer.svm.dual import Bias
from segtransfer.svm.shared import SharedSVC


class MultiTaskSVC(SharedSVC):
    """Regularised multi-task learning (Evgeniou and Pontil, 2004): ``SharedSVC`` without biases.

    It takes the same parameters, and splits C between the domains in the same way.
    """

    @property
    def _bias(self) -> Bias:
        return "none"


class DualTaskSVC(SharedSVC):
    """Dual-task learning, ``SVM_{S,T}`` (Schweikert et al., 2008): only differences are penalised.

    That is ``SharedSVC`` at ``lambda1 = 4`` and ``lambda2 = 0``. The kernel is infinite there, so
    `lambda2` is small instead; the smaller it is, the slower the solver.
    """

    def __init__(
        self,
        C: float | Literal["auto"] = 1.0,
        lambda2: float = 0.01,
        kernel: str = "rbf",
        sigma: float | None = None,
        solver: str = "smo",
        *,
        degree: int = 3,
        coef0: float = 1.0,
        tol: float = 1e-3,
        max_iter: int = 2_000_000,
        random_state: int = 0,
    ) -> None:
        super().__init__(
            C,
            4.0,
            lambda2,
            kernel,
            sigma,
            solver,
            degree=degree,
            coef0=coef0,
            tol=tol,
            max_iter=max_iter,
            random_state=random_state,
        )
