site_name: jcaffe
site_description: "Caffe, reborn in JAX: a prototxt compiles to a pure function over a parameter pytree."
site_dir: build/site
use_directory_urls: false  # the pages also open from disk, with no server

nav:
  - Start here: index.md
  - Use a model:
      - Load and run: api.md
      - Work with JAX: jax.md
      - Edit a trained model: surgery.md
      - Tables and figures: view.md
      - Notebooks: notebooks.md
  - Train:
      - Training: training.md
      - Data: data.md
      - Define a net in Python: netspec.md
      - Detection: detection.md
      - Segmentation: segmentation.md
      - Octrees: octrees.md
      - Nets to train: configs.md
  - Deploy:
      - Serving: serving.md
      - Export: export.md
      - GPUs, TPUs and clusters: devices.md
      - Speed: speed.md
      - Reliability: reliability.md
  - Migrate:
      - From Caffe: caffe.md
      - From pycaffe: pycaffe.md
      - From OpenCV: opencv.md
      - From a fork of Caffe: forks.md
  - Reference:
      - Commands: commands.md
      - Layers: layers.md
      - Python API:
          - Overview: reference.md
          - Models and nets: reference/models.md
          - Training: reference/training.md
          - Optax, Flax and Equinox: reference/bridges.md
          - Surgery: reference/surgery.md
          - Definitions and graphs: reference/definitions.md
          - Custom layers: reference/layers.md
          - Errors: reference/errors.md
          - Tables and figures: reference/view.md
          - Octrees: reference/octree.md
          - Export: reference/export.md
          - pycaffe: reference/pycaffe.md
          - OpenCV's dnn: reference/dnn.md
          - Demo: reference/demo.md
      - Changelog: changelog.md
  - Internals:
      - Architecture: architecture.md
      - CPU kernels: kernels.md
      - Benchmarks: benchmarks.md

validation:  # under --strict, each warning is an error
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site asks nothing of any other host
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: brown
      accent: deep orange
      toggle: { icon: material/weather-night, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: brown
      accent: deep orange
      toggle: { icon: material/weather-sunny, name: Switch to light mode }
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
    - toc.follow

extra:
  generator: false
extra_css: [theme/style.css]
hooks: [docs/theme/hooks.py]
exclude_docs: |
  theme/hooks.py
  __pycache__/
watch: [jcaffe, CHANGELOG.md]

markdown_extensions:
  - admonition
  - tables
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }  # the anchors that GitHub makes
  - pymdownx.highlight:
      pygments_lang_class: true
      extend_pygments_lang:
        - { name: prototxt, lang: ruby }  # Pygments has no lexer for it. Ruby's knows `name:`, enums and comments
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            extensions: [docs/theme/hooks.py]
            filters: ["!^_", "^__call__$"]
            heading_level: 2
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
