// Package backup is the form in which a whole tree is kept in a store.
//
// A backup is a directory that only ever gains objects:
//
//	snapshots/0000000001.jsonl.zst   the tree as one export found it, without records
//	records/LOG_FIRST_END/           a piece: an archive of some consecutive records of one log
//
// Snapshots share pieces, so an export copies only the records that are in none yet.
// docs/archive-format.md specifies the format. The package has no state and no lock.
package backup

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/store"
)

const (
	dirSuffix    = ".tree"
	snapshotsDir = "snapshots"
	recordsDir   = "records"

	snapshotNames = "%010d.jsonl.zst"
	// The numbers have a fixed width, so that a shell pattern lists a log's pieces in order.
	pieceNames = "%d_%019d_%019d"
)

// Backup is the exports of one directory by one user. It is valid until the location that it came from is closed.
type Backup struct{ at archive.Location }

// For returns the backup that a user's exports of a directory go to, given their destination. Each
// user has their own, so that nobody can add a snapshot that someone else will restore.
func For(destination archive.Location, cluster string, dir uint64, uid uint32) Backup {
	name := fmt.Sprintf("%s-%d-u%d%s", cluster, dir, uid, dirSuffix)
	if destination.Name() == name {
		return Backup{destination}
	}
	return Backup{destination.Child(name)}
}

// Find returns the backup at a location, or else those directly below it. It may return some that have no snapshot yet.
func Find(ctx context.Context, at archive.Location) (found []Backup, err error) {
	// An archive can be read by someone who may not list it.
	if _, err := archive.Describe(ctx, at); err == nil {
		return nil, nil
	}
	entries, err := at.Entries(ctx)
	for _, entry := range entries {
		switch {
		case !entry.IsDir:
		case entry.Name == snapshotsDir:
			if numbers, err := (Backup{at}).Snapshots(ctx); err != nil || len(numbers) > 0 {
				return []Backup{{at}}, err
			}
		case strings.HasSuffix(entry.Name, dirSuffix):
			found = append(found, Backup{at.Child(entry.Name)})
		}
	}
	return found, err
}

func (b Backup) String() string { return b.at.String() }

// Snapshots returns the numbers of the snapshots, in order.
func (b Backup) Snapshots(ctx context.Context) (numbers []uint64, err error) {
	entries, err := b.at.Child(snapshotsDir).Entries(ctx)
	for _, entry := range entries {
		var number uint64
		if _, err := fmt.Sscanf(entry.Name, snapshotNames, &number); err == nil && entry.Name == fmt.Sprintf(snapshotNames, number) {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// Read returns a snapshot, or with the number 0 the latest. If there is none, the error is archive.ErrNotFound.
func (b Backup) Read(ctx context.Context, number uint64) (*Snapshot, error) {
	if number == 0 {
		numbers, err := b.Snapshots(ctx)
		if err != nil {
			return nil, err
		}
		if len(numbers) == 0 {
			return nil, fmt.Errorf("%w: no export to %v has finished", archive.ErrNotFound, b)
		}
		number = numbers[len(numbers)-1]
	}
	stored, err := b.at.Child(snapshotsDir).Get(ctx, fmt.Sprintf(snapshotNames, number), maxStoredBytes)
	if err != nil {
		return nil, err
	}
	s, err := decode(stored)
	if err != nil && !errors.Is(err, archive.ErrVersion) {
		err = fmt.Errorf("%w: %w", archive.ErrDamaged, err)
	}
	if err != nil {
		return nil, fmt.Errorf("snapshot %d of %v: %w", number, b, err)
	}
	s.Number = number
	return s, nil
}

// Write stores a snapshot under its number, or if another export has taken that, sets it to the next that is free.
func (b Backup) Write(ctx context.Context, s *Snapshot) error {
	stored, err := s.encode()
	for ; err == nil; s.Number++ {
		if err = b.at.Child(snapshotsDir).Put(ctx, fmt.Sprintf(snapshotNames, s.Number), stored); !errors.Is(err, store.ErrExists) {
			break
		}
		err = nil
	}
	return err
}

// Range is the records from First up to End.
type Range struct {
	First uint64 `json:"first"`
	End   uint64 `json:"end"`
}

// Piece is a finished archive of a range of a log.
type Piece struct {
	Range
	EndOffset uint64       `json:"end_offset"`
	Manifest  archive.Hash `json:"manifest_sha256"`
}

// Locate returns where a range of a log is, or would be.
func (b Backup) Locate(log uint64, r Range) archive.Location {
	return b.at.Child(recordsDir).Child(fmt.Sprintf(pieceNames, log, r.First, r.End))
}

// Ranges returns, for each log, the ranges that have a directory. Some may be unfinished.
func (b Backup) Ranges(ctx context.Context) (map[uint64][]Range, error) {
	entries, err := b.at.Child(recordsDir).Entries(ctx)
	ranges := map[uint64][]Range{}
	for _, entry := range entries {
		var log uint64
		var r Range
		if _, err := fmt.Sscanf(entry.Name, pieceNames, &log, &r.First, &r.End); err == nil && entry.IsDir && r.First < r.End {
			ranges[log] = append(ranges[log], r)
		}
	}
	return ranges, err
}

// Open opens a piece, if it is still the one that a snapshot lists.
func (b Backup) Open(ctx context.Context, log uint64, p Piece, cache *archive.Cache) (*archive.Reader, error) {
	return archive.Open(ctx, b.Locate(log, p.Range), p.Manifest[:], cache)
}

// Check returns the latest snapshot if each piece that it lists is there. It reads only their manifests.
func (b Backup) Check(ctx context.Context) (*Snapshot, error) {
	s, err := b.Read(ctx, 0)
	if err != nil {
		return nil, err
	}
	cache := archive.NewCache(0)
	for _, f := range s.Files {
		for i := 0; f.Log != nil && i < len(f.Log.Pieces); i++ {
			if _, err := b.Open(ctx, f.Log.ID, f.Log.Pieces[i], cache); err != nil {
				return nil, fmt.Errorf("%q in snapshot %d: %w", f.Path, s.Number, err)
			}
		}
	}
	return s, nil
}
