version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        fuse:
          files: ["!**/fs/**", "!**/integration/bench/**"]
          deny:
            - pkg: github.com/hanwen/go-fuse
              desc: only package fs knows FUSE
        raft:
          files: ["!**/raftnode/**"]
          deny:
            - pkg: go.etcd.io/raft
              desc: only package raftnode knows etcd/raft
    gocritic:
      disabled-checks: [appendAssign, ifElseChain, singleCaseSwitch]
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-strings
        - name: errorf
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    # Close, Remove and printing need no check; durability rests on Sync, which does.
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
