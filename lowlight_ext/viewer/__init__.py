"""All that an image viewer needs of the library, beside the public functions.

It knows nothing of napari or Qt, and imports torch only when a name that needs it is used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
