version: "2"

run:
  tests: true
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - errorlint
    - forbidigo
    - ginkgolinter
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    errcheck:
      exclude-functions: # nothing useful can be done when printing fails
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(ginkgo\.Skip|testing\.T\.Skip(f|Now)?)$
          msg: every spec runs; make test installs what they need
    ginkgolinter:
      forbid-focus-container: true
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-naming
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: var-naming
    staticcheck:
      dot-import-whitelist:
        - github.com/onsi/ginkgo/v2
        - github.com/onsi/gomega
        - github.com/onsi/gomega/gleak
        - github.com/onsi/gomega/gstruct
        - github.com/tiercache/tiercache/testkit/harness
        - github.com/tiercache/tiercache/testkit/world

  exclusions:
    rules:
      - path: testkit/world/ # a spec's vocabulary, exported only to reach the folders of specs
        linters: [revive]
        text: "^exported:"

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
