name: lowlight-ext
display_name: Low-light
categories: [Image Processing]
contributions:
  commands:
    - id: lowlight-ext.enhance
      title: Enhance a low-light image
      python_name: napari_lowlight.enhance_widget:EnhanceWidget
    - id: lowlight-ext.train
      title: Train a low-light model
      python_name: napari_lowlight.train_widget:TrainWidget
    - id: lowlight-ext.micrograph
      title: Dim micrograph stack
      python_name: napari_lowlight.samples:micrograph
    - id: lowlight-ext.photo
      title: Dim photo
      python_name: napari_lowlight.samples:photo
    - id: lowlight-ext.read
      title: Open with a layer for each channel
      python_name: napari_lowlight.reader:get_reader
    - id: lowlight-ext.write
      title: Save as OME-TIFF with its scale and record
      python_name: napari_lowlight.writer:write_ome_tiff
  widgets:
    - command: lowlight-ext.enhance
      display_name: Enhance
    - command: lowlight-ext.train
      display_name: Train
  menus:
    napari/layers/filter:
      - command: lowlight-ext.enhance
  sample_data:
    - key: micrograph
      display_name: Dim micrograph stack
      command: lowlight-ext.micrograph
    - key: photo
      display_name: Dim photo
      command: lowlight-ext.photo
  readers:
    - command: lowlight-ext.read
      accepts_directories: true
      filename_patterns:
        - "*.webp"
        - "*.bmp"
        - "*.dng"
        - "*.nef"
        - "*.nrw"
        - "*.cr2"
        - "*.cr3"
        - "*.arw"
        - "*.orf"
        - "*.rw2"
        - "*.raf"
        - "*.pef"
        - "*.tif"
        - "*.tiff"
        - "*.btf"
        - "*.lsm"
        - "*.stk"
        - "*.zarr"
        - "*.czi"
        - "*.nd2"
        - "*.lif"
        - "*.fits"
        - "*.fit"
        - "*.fts"
        - "*.ims"
        - "*.avif"
        - "*.heic"
        - "*.heif"
        - "*.hif"
        - "*.jp2"
        - "*.j2k"
        - "*.jpx"
        - "*.gif"
        - "*.dv"
        - "*.r3d"
        - "*.mrc"
        - "*.mrcs"
        - "*.st"
        - "*.ali"
        - "*.rec"
        - "*.tf2"
        - "*.tf8"
        - "*.svs"
        - "*.ndpi"
        - "*.scn"
        - "*.bif"
        - "*.qptiff"
        - "*.fz"
        - "*.fits.gz"
        - "*.fit.gz"
        - "*.fts.gz"
        - "*.map"
        - "*.ccp4"
        - "*.map.gz"
        - "*.mrc.gz"
  writers:
    - command: lowlight-ext.write
      display_name: OME-TIFF with scale and record
      layer_types: [image+]
      filename_extensions: [.ome.tif, .ome.tiff]
