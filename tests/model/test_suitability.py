"""A model suits single slices of its own stack, and not those of another microscope."""

from scipy import ndimage

from segtransfer import open_image
from segtransfer.model.suitability import mismatch


def test_slices_are_judged_without_what_differs_from_a_stack(em_reference, em_source):
    planes = em_source.pixels[3::8]
    assert max(mismatch(em_reference, open_image(one, spacing=10)) for one in planes) < 1
    blurred = open_image(ndimage.gaussian_filter(planes[0], 4), spacing=10)
    assert mismatch(em_reference, blurred) > 1
