# `make docs` builds this.
site_name: ringfeed
site_description: A Linux data loader for model training
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  /docs.mk
  /requirements.txt
not_in_nav: |
  /repository/

hooks:
  - tools/manual/site_links.py

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that repository browsers make.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            filters: ["!^_", "^__(iter|len)__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Getting started:
      - The first ten minutes: getting-started.md
      - installing.md
  - Recipes:
      - recipes/classification.md
      - recipes/detection.md
      - recipes/self-supervised.md
      - recipes/pretraining.md
      - recipes/fine-tuning.md
      - recipes/speech.md
      - recipes/video.md
      - recipes/hugging-face.md
      - recipes/object-storage.md
      - recipes/pytorch.md
      - recipes/lightning.md
      - recipes/accelerate.md
      - recipes/trainer.md
      - recipes/numpy-jax.md
      - recipes/several-nodes.md
      - recipes/c.md
  - Tuning and troubleshooting:
      - troubleshooting.md
      - tuning.md
      - top.md
      - tune.md
      - containers.md
      - failures.md
      - serve.md
  - Reference:
      - Interfaces:
          - python.md
          - api.md
          - drop-ins.md
          - prepare.md
          - options.md
          - C API: repository/include/ringfeed.h.md
      - Data:
          - sources.md
          - formats.md
          - text.md
          - tables.md
          - object-storage.md
          - cache.md
      - Batches:
          - images.md
          - image-batches.md
          - targets.md
          - audio.md
          - video.md
          - language-models.md
          - order.md
          - order-definition.md
      - Speed:
          - peers.md
          - benchmarks.md
      - The project:
          - architecture.md
          - compatibility.md
          - testing.md
          - repository/CONTRIBUTING.md
          - repository/CHANGELOG.md
