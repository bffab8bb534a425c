"""The one place that turns Gymnasium spaces into arrays for a model."""

from explore.spaces.codec import Codec, Layout
from explore.spaces.features import Features
from explore.spaces.images import Image
from explore.spaces.leaves import Categories, Leaf, Numbers

__all__ = ["Categories", "Codec", "Features", "Image", "Layout", "Leaf", "Numbers"]
