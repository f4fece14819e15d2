site_name: crn-keras
site_dir: build/manual
strict: true
validation: { omitted_files: warn, anchors: warn, unrecognized_links: warn }
theme: readthedocs
markdown_extensions: [admonition, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            filters: public
            inherited_members: true
            docstring_options: { warn_missing_types: false }
nav:
  - index.md
  - Learn:
      - promise.md
      - tutorials/table.md
      - tutorials/images.md
      - tutorials/keras.md
  - Commands: [runs.md, data.md, decisions.md, tuning.md, serving.md, zoo.md]
  - Models: [tables.md, crn.md, r2svm.md, scale.md]
  - Proofs: [certificates.md, rounding.md]
  - Evidence: [benchmarks.md, reproduction.md]
  - architecture.md
  - api.md
