site_name: sparrec
site_description: Recommendations from an event log
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false # it would come from another host
extra_css: [tables.css]
markdown_extensions: [tables, fenced_code, { toc: { permalink: true } }]
hooks: [scripts/reference.py]
plugins: [search]
# The pages lie in one folder, where tests/promises looks for the names that they promise.
nav:
  - Get started:
      - Contents: index.md
      - first-model.md
      - placements.md
  - How to prepare data:
      - your-data.md
      - known-layouts.md
      - column-values.md
      - users-and-context.md
      - pictures-and-text.md
      - datasets.md
  - How to train:
      - training.md
      - auto.md
      - tune.md
      - retraining.md
  - How to evaluate:
      - compare.md
      - evaluation.md
      - simulation.md
      - ab-testing.md
  - How to recommend:
      - recommending.md
      - rules.md
      - similar-items.md
      - audiences.md
      - explanations.md
      - new-items.md
  - How to serve:
      - serving.md
      - day-to-day.md
      - deployment.md
      - store.md
      - export.md
  - How to scale up:
      - sizing.md
      - large-catalogues.md
      - devices.md
      - spark.md
  - Methods:
      - models.md
      - sequential.md
      - reranker.md
      - cog4rec.md
      - mfgan.md
      - lsic.md
      - lird.md
      - lara.md
      - baselines.md
  - Benchmarks:
      - Overview: benchmarks.md
      - papers.md
      - benchmarks-sequential.md
      - benchmarks-reranker.md
      - benchmarks-placements.md
      - benchmarks-updates.md
      - benchmarks-related.md
      - benchmarks-cog4rec.md
      - benchmarks-mfgan.md
      - benchmarks-lsic.md
      - benchmarks-lird.md
      - benchmarks-lara.md
      - benchmarks-simulators.md
      - benchmarks-auto.md
      - benchmarks-serving.md
      - benchmarks-scale.md
  - Reference:
      - commands.md
      - reference/options.md
      - reference/python.md
      - reference/settings.md
      - reference/http.md
      - limits.md
  - Contributing:
      - architecture.md
      - contributing.md
