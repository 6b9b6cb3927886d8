"""The methods that the paper compares itself with, behind the interface of ``SharedSVC``.

They are here for experiments; nothing else in the package uses them.
"""

from segtransfer.rivals.adaptive_pooling import AdaptivePoolingMED
from segtransfer.rivals.multi_kt import MultiKT
from segtransfer.rivals.multi_task import DualTaskSVC, MultiTaskSVC

__all__ = ["AdaptivePoolingMED", "DualTaskSVC", "MultiKT", "MultiTaskSVC"]
