"""Low-light enhancement for photos, microscopy and other scientific images."""

import lazy_loader

# Nothing is imported, torch least of all, until it is used. __init__.pyi lists the names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
