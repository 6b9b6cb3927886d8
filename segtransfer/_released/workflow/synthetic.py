"""The earlier path of these names."""

from segtransfer.examples.synthetic import EM_SPACING_NM, DomainName, em_stack, vessels

__all__ = ["EM_SPACING_NM", "DomainName", "em_stack", "vessels"]
