// Package offline works on the data directory of a stopped node: it verifies it, or recovers a cluster from it.
package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/scrub"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

const catalogPath = "(catalogue)"

// journalBytes is 0, for the default, except in tests.
var journalBytes int

func storeOptions(ctx context.Context, despiteLoss bool) tlog.Options {
	return tlog.Options{JournalBytes: journalBytes, MaxOpenFiles: maxOpenFiles, Patience: ctx, DespiteLoss: despiteLoss}
}

// A recovery has a store open for each survivor, and they must all fit under the lowest limit on descriptors.
const maxOpenFiles = 8

// openStopped opens the data directory of a node that is not running, and makes none where there is none.
// If it returns a tlog.LossError it has changed nothing.
func openStopped(ctx context.Context, dir string, despiteLoss bool) (*tlog.Store, error) {
	if files, err := os.ReadDir(filepath.Join(dir, disk.FilesDir)); len(files) == 0 {
		if _, noTable := os.Stat(filepath.Join(dir, disk.TableFile)); noTable != nil {
			return nil, fmt.Errorf("%s is not a data directory: %w", dir, cmp.Or(err, noTable))
		}
	}
	// Opening a table that is missing or empty would make one.
	switch rows, err := disk.ReadTable(dir); {
	case errors.Is(err, disk.ErrBadTable):
		reason, _, _ := strings.Cut(err.Error(), "\n")
		return nil, &tlog.LossError{Reason: reason, Table: true}
	case err != nil:
		return nil, err
	case len(rows) == 0:
		return nil, &tlog.LossError{Reason: disk.TableFile + " is missing or empty", Table: true}
	}
	fs, err := disk.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	return tlog.Open(fs, storeOptions(ctx, despiteLoss))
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
	store, err := openStopped(ctx, dir, false)
	if loss, lost := errors.AsType[*tlog.LossError](err); lost {
		return report, fmt.Errorf("%w; a member of a cluster heals when it starts, and otherwise `tlogfs recover %s` goes on with what is left", loss, dir)
	}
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
