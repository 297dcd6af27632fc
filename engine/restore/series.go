package restore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// A series is made again as it was made at first. One log in the work directory, its head, is filled and rotated
// over and over, and each log that comes of that is moved to its place. So the names that exist show how far it has got.

// series is the restore of one series.
type series struct {
	*tree
	logs []*backup.File
	head string // its path
	// pointers has those of the series under the index of the log in which they are set.
	pointers map[int][]string
}

func (t *tree) restoreSeries(ctx context.Context, logs []*backup.File) error {
	s := &series{tree: t, logs: logs, head: t.workPath(fmt.Sprint("series-", logs[0].Log.Series))}
	s.placePointers()
	for i, f := range logs {
		log, err := s.restoreLog(ctx, i)
		if err == nil && f.Log.ArchiveTo != "" && !t.NoSettings {
			err = s.archive(ctx, f, log)
		}
		if err != nil {
			return about(f, err)
		}
	}
	return nil
}

func (s *series) last() *backup.File { return s.logs[len(s.logs)-1] }

// placePointers chooses the first log that reaches each pointer, because none can be set across a gap afterwards.
func (s *series) placePointers() {
	s.pointers = map[int][]string{}
	records := s.last().Log.Pointers
	for _, name := range slices.Sorted(maps.Keys(records)) {
		i, _ := slices.BinarySearchFunc(s.logs, records[name], func(f *backup.File, record uint64) int {
			if f.Log.End < record {
				return -1
			}
			return 1
		})
		s.pointers[i] = append(s.pointers[i], name)
	}
}

// restoreLog returns one log of the series once it is in its place.
func (s *series) restoreLog(ctx context.Context, i int) (log client.File, err error) {
	f := s.logs[i]
	existing, err := s.file(f).Lstat(ctx)
	reserved := err == nil && existing.Target == s.workName
	if err == nil && !reserved {
		s.Progress(f.Log.Bytes())
		return s.node.ID(existing.Id), s.checkRestored(ctx, f, existing)
	} else if except(err, errcode.NotFound) != nil {
		return log, err
	}
	whole := s.head
	if f != s.last() {
		whole = s.workPath(rotatedName(f))
	}
	info, err := s.node.Path(whole).Lstat(ctx)
	if f == s.last() || errors.Is(err, errcode.NotFound) {
		info, err = s.fillHead(ctx, i)
	} else {
		s.Progress(f.Log.Bytes())
	}
	if err != nil {
		return log, err
	}
	log = s.node.ID(info.Id)
	if err := s.finishLog(ctx, f, log); err != nil {
		return log, err
	}
	if err := s.node.Path(whole).Rename(ctx, s.path(f.Path), reserved); !errors.Is(err, errcode.Exists) {
		return log, err
	}
	return log, errTaken
}

func rotatedName(f *backup.File) string { return fmt.Sprint("log-", f.Log.ID) }

// checkRestored makes sure that an earlier attempt made the file under a log's name. An open log may have grown since.
func (s *series) checkRestored(ctx context.Context, f *backup.File, info *client.Info) error {
	want := f.Log
	switch {
	case info.GetKind() != client.Log, info.First != want.First, info.BaseOffset != want.FirstOffset, info.Next < want.End:
		return errTaken
	case want.State != meta.Open && (info.Next != want.End || info.State == string(meta.Open)):
		return errTaken
	case want.First == want.End || info.Mtime.AsTime().UnixNano() == f.Mtime:
		return nil
	}
	same, err := s.sameLastRecord(ctx, want, s.node.ID(info.Id))
	if err == nil && !same {
		return errTaken
	}
	return err
}

func (s *series) sameLastRecord(ctx context.Context, want *backup.Log, log client.File) (bool, error) {
	number := want.End - 1
	i := slices.IndexFunc(want.Pieces, func(p backup.Piece) bool { return p.First <= number && number < p.End })
	piece, err := s.from.Open(ctx, want.ID, want.Pieces[i], s.cache)
	if err != nil {
		return false, err
	}
	runs, err := piece.Read(ctx, tlog.AtRecord(number), 0)
	if err != nil || len(runs) == 0 {
		return false, err
	}
	reader, err := log.Read(ctx, client.View{Record: &number, Before: &want.End})
	if err != nil {
		return false, err
	}
	defer reader.Close()
	got, err := reader.Next()
	stored := runs[0].Pop()
	return got.Time.UnixNano() == stored.Time && bytes.Equal(got.Data, stored.Data), err
}

// fillHead gives the head the records of one log and the pointers among them. It then rotates the head, unless that log is the last.
func (s *series) fillHead(ctx context.Context, i int) (*client.Info, error) {
	f := s.logs[i]
	info, err := s.node.Path(s.head).Lstat(ctx)
	if i == 0 && errors.Is(err, errcode.NotFound) {
		info, err = s.node.Path(s.head).CreateAt(ctx, 0o600, f.Log.First, f.Log.FirstOffset)
	}
	if err != nil {
		return nil, err
	}
	if info.First != f.Log.First || info.Next > f.Log.End {
		return nil, errcode.Conflict.New("an earlier log of its series has been moved or deleted since the restore began")
	}
	log := s.node.ID(info.Id)
	s.Progress(info.Size)
	if info.State == string(meta.Open) {
		if err := s.setEarlySettings(ctx, i, log); err != nil {
			return nil, err
		}
	}
	if info.Next < f.Log.End {
		if err := fill(ctx, log, f.Log.End, func(w *client.Writer) error { return s.sendPieces(ctx, f.Log, w, info.Next) }); err != nil {
			return nil, err
		}
	}
	for _, name := range s.pointers[i] {
		if err := s.tolerate(f, "pointer "+name, log.SetPointer(ctx, name, s.last().Log.Pointers[name])); err != nil {
			return nil, err
		}
	}
	if f == s.last() {
		return info, nil
	}
	next := s.logs[i+1].Log
	return info, log.RotateAt(ctx, rotatedName(f), next.First, next.FirstOffset)
}

// setEarlySettings gives the head those that a log must have before it is filled and closed.
func (s *series) setEarlySettings(ctx context.Context, i int, head client.File) error {
	f := s.logs[i]
	settings := maps.Clone(f.Settings)
	maps.DeleteFunc(settings, func(name, _ string) bool {
		if name == "archive.after" || name == archiveOnClose {
			return !f.Log.AwaitsArchive
		}
		return name != "replicas"
	})
	if i == 0 {
		return s.setSettings(ctx, f, head, settings)
	}
	// The status of a head costs as much as its series is long, so it is not asked for at each rotation.
	have, err := settingsOneByOne(ctx, head)
	if err != nil {
		return err
	}
	return s.changeSettings(ctx, f, head, have, settings)
}

func (s *series) sendPieces(ctx context.Context, log *backup.Log, to *client.Writer, next uint64) error {
	for _, p := range log.Pieces {
		end := min(p.End, log.End)
		if p.First > next || end <= next {
			continue
		}
		piece, err := s.from.Open(ctx, log.ID, p, s.cache)
		if err == nil {
			err = send(ctx, piece, to, next, end, s.Progress)
		}
		if err != nil {
			return err
		}
		next = end
	}
	return nil
}

// finishLog gives a log that is whole all its attributes but its settings.
func (s *series) finishLog(ctx context.Context, f *backup.File, log client.File) error {
	if err := setXattrs(ctx, f, log); err != nil {
		return err
	}
	mode := f.Mode &^ meta.WriteBits // This closes the log.
	if f.Log.State == meta.Open {
		mode = f.Mode
	}
	if f.Log.State == meta.Open && mode&meta.WriteBits == 0 {
		mode |= syscall.S_IWUSR
		s.note("%q was open with no write bit; its owner has been given one, so that it stays open", f.Path)
	}
	return s.setOwnerModeAndTimes(ctx, f, log, mode)
}

// archive has this cluster make an archive of its own. The one that the log had is another cluster's, and this one never learns of it.
// It waits, so that the nodes need no room for all of a long series, unless the store is failing.
func (s *series) archive(ctx context.Context, f *backup.File, log client.File) error {
	err := s.orFirstRoot(f.Log.ArchiveTo, func(url string) error { return except(log.Archive(ctx, url), errcode.Already) })
	if refused(err) {
		s.note("logs that were archived are only closed: %v", err)
		return nil
	}
	for pause := (backoff.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}); err == nil && pause.Wait(ctx); {
		var status *client.Status
		if status, err = log.Status(ctx); err == nil && status.Archive.GetError() != "" {
			s.note("some logs are still archiving, because their store is failing; 'tlogfs status' says why")
			return nil
		} else if err == nil && status.State != string(meta.Archiving) {
			return nil
		}
	}
	return errors.Join(err, ctx.Err())
}
