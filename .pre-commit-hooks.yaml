- id: slim-check
  name: slim check
  description: Hold the models in slim.toml to their limits.
  entry: slim check
  language: python
  # Side files and runtime binaries can have any name, and totals need every model.
  pass_filenames: false
  always_run: true
