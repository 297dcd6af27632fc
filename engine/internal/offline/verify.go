// Package offline works on the data directory of a stopped node: it verifies it, or recovers a cluster from it.
package offline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/scrub"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

const catalogPath = "(catalogue)"

// openStopped opens the data directory of a node that is not running, and makes none where there is none.
func openStopped(ctx context.Context, dir string) (*tlog.Store, error) {
	if _, err := os.Stat(filepath.Join(dir, disk.TableFile)); err != nil {
		return nil, fmt.Errorf("%s is not a data directory: %w", dir, err)
	}
	fs, err := disk.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	return tlog.Open(fs, tlog.Options{Patience: ctx})
}

func replayCatalog(log *tlog.Log) (names *catalog.Catalog, shared bool, err error) {
	names = catalog.New(nil, func() {})
	if log == nil {
		return names, false, errors.New("the data directory has no catalogue")
	}
	shared, err = raftnode.Replay(log, names)
	return names, shared, err
}

// Verify checks every checksum in the data directory of a stopped node. Like a start, it first finishes recovery from a crash.
func Verify(ctx context.Context, dir string) (report meta.Report, err error) {
	store, err := openStopped(ctx, dir)
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	names, _, _ := replayCatalog(store.Log(raftnode.SystemGroup)) // Damage to the catalogue is reported below.
	for _, log := range store.Logs() {
		path, named := names.Path(log.ID())
		if log.ID() == raftnode.SystemGroup {
			path = catalogPath
		} else {
			report.Logs++
			if !named {
				path = fmt.Sprintf("(log %d)", log.ID())
			}
		}
		if log.Tail() == tlog.Damaged {
			report.Findings = append(report.Findings, meta.Finding{Path: path, Text: "its last writes were damaged, and acknowledged records may be missing from this replica"})
		}
		count := func(bytes int) bool {
			report.Bytes += uint64(bytes)
			return ctx.Err() == nil
		}
		for _, damage := range scrub.Verify(log, func(*tlog.DamageError) bool { return false }, count) {
			report.Findings = append(report.Findings, meta.Finding{Path: path, Text: damage.Error()})
		}
	}
	return report, ctx.Err()
}
