version: "2"
run:
  build-tags: [archive, clients, deploy, limits]
linters:
  default: standard
  enable: [errorlint, gocritic, misspell, nolintlint, unconvert, unparam]
  settings:
    staticcheck:
      checks: [all, -ST1005] # errors start with the names Redis and Sentinel
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
