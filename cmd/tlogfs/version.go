package main

import (
	"fmt"
	"runtime"

	"github.com/tlogfs/tlogfs/engine"
)

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Printf("tlogfs %s %s %s/%s\n", engine.BuildName(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
