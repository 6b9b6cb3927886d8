name: segtransfer
display_name: segtransfer
categories: [Annotation, Segmentation]
contributions:
  commands:
    - id: segtransfer.panel
      title: Adapt a segmenter with a few clicks
      python_name: segtransfer.plugin.panel:Panel
    - id: segtransfer.read
      title: Open an image lazily, with its voxel size
      python_name: segtransfer.plugin.file_menu:get_reader
    - id: segtransfer.write_labels
      title: Save labels with their voxel size
      python_name: segtransfer.plugin.file_menu:write_labels
    - id: segtransfer.sample_em
      title: Make two synthetic EM stacks
      python_name: segtransfer.plugin.file_menu:synthetic_em
    - id: segtransfer.sample_vessels
      title: Make two synthetic pictures of vessels
      python_name: segtransfer.plugin.file_menu:synthetic_vessels
    - id: segtransfer.sample_retina
      title: Open a fundus photograph
      python_name: segtransfer.plugin.file_menu:retina
  widgets:
    - command: segtransfer.panel
      display_name: Adapt and segment
  readers:
    - command: segtransfer.read
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.tf8", "*.tf2", "*.lsm", "*.stk",
         "*.png", "*.jpg", "*.jpeg", "*.gif", "*.bmp", "*.ppm", "*.pgm", "*.pbm", "*.pnm",
         "*.webp", "*.jp2", "*.ppm.gz", "*.zarr", "*.h5", "*.hdf5", "*.hdf", "*.he5",
         "*.mrc", "*.mrcs", "*.map", "*.rec", "*.st", "*.ali", "*.mrc.gz", "*.map.gz",
         "*.nii", "*.nii.gz", "*.npy", "*.ims", "*.emd", "*.n5", "*.dm3", "*.dm4", "*.dcm", "*.dicom",
         "*.lif", "*.czi", "*.nd2", "*.model", "*.segtransfer"]
  writers:
    - command: segtransfer.write_labels
      display_name: labels with their voxel size
      layer_types: [labels]
      filename_extensions: [".tif", ".tiff", ".zarr"]
  sample_data:
    - command: segtransfer.sample_em
      key: em
      display_name: Synthetic EM (a new stack and a labelled reference)
    - command: segtransfer.sample_vessels
      key: vessels
      display_name: Synthetic vessels (a new picture and a labelled reference)
    - command: segtransfer.sample_retina
      key: retina
      display_name: Retina photograph
