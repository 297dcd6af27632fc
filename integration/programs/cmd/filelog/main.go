// Filelog prints the lines of a file as the OpenTelemetry Collector's filelog
// receiver reads them. It runs the receiver's file consumer, with the default
// settings but for start_at, until SIGTERM.
//
//	filelog PATTERN STATE-DIRECTORY
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/stanza/fileconsumer"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/zap"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: filelog PATTERN STATE-DIRECTORY")
	}
	if err := run(os.Args[1], stateDir(os.Args[2])); err != nil {
		log.Fatal(err)
	}
}

func run(pattern string, state stateDir) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	logger, err := zap.NewProduction(zap.AddStacktrace(zap.FatalLevel))
	if err != nil {
		return err
	}
	config := fileconsumer.NewConfig()
	config.Include = []string{pattern}
	config.StartAt = "beginning"
	consumer, err := config.Build(component.TelemetrySettings{Logger: logger, MeterProvider: noop.NewMeterProvider()}, printLines)
	if err != nil {
		return err
	}
	if err := consumer.Start(state); err != nil {
		return err
	}
	<-ctx.Done()
	return consumer.Stop()
}

func printLines(_ context.Context, lines [][]byte, _ map[string]any, _ int64, _ []int64) error {
	for _, line := range lines {
		if _, err := fmt.Printf("%s\n", line); err != nil {
			return err
		}
	}
	return nil
}

// stateDir keeps the receiver's checkpoints, a file for each key. It does the
// job of the Collector's file_storage extension.
type stateDir string

func (d stateDir) Get(_ context.Context, key string) ([]byte, error) {
	value, err := os.ReadFile(filepath.Join(string(d), key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return value, err
}

func (d stateDir) Set(_ context.Context, key string, value []byte) error {
	return os.WriteFile(filepath.Join(string(d), key), value, 0o600)
}

func (d stateDir) Delete(_ context.Context, key string) error {
	return os.RemoveAll(filepath.Join(string(d), key))
}

func (d stateDir) Batch(ctx context.Context, operations ...*storage.Operation) error {
	for _, op := range operations {
		var err error
		switch op.Type {
		case storage.Get:
			op.Value, err = d.Get(ctx, op.Key)
		case storage.Set:
			err = d.Set(ctx, op.Key, op.Value)
		case storage.Delete:
			err = d.Delete(ctx, op.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
