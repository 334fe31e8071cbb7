version: "2"
run:
  build-tags: [deploy]
linters:
  default: standard
  enable: [errorlint, gocritic, misspell, nolintlint, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
