"""The napari plugin of lowlight-ext. napari.yaml lists what it offers."""
