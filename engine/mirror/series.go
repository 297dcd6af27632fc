package mirror

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// The logs of a series share one pointer, so they are copied one after another. When one has been copied
// to its end, the mirror rotates the copy, which makes the copies a series with the same numbers.

// logAfter returns the first log of a source's series that is newer than another, or nil if there is none that the mirror can reach.
func (m *mirror) logAfter(ctx context.Context, series, log uint64) (*client.Info, error) {
	next, err := m.Source.LogAfter(ctx, series, log)
	if errors.Is(err, errcode.NotFound) || errors.Is(err, errcode.Denied) {
		return nil, nil
	}
	return next, retryOn(err, errcode.Deleted)
}

// checkNoGap refuses to go on to a log if records after the copy's end have gone while the mirror was to hold them.
// With mayPredate, a gap that can be older than the mirror's pointer gets only a warning.
func (l *link) checkNoGap(ctx context.Context, next *client.Info, mayPredate bool) error {
	end := next.Start
	if copied, err := l.Target.ID(l.target).Stat(ctx); err == nil {
		end = copied.Next
	} else if !errors.Is(err, errcode.Deleted) {
		return err
	}
	if end >= next.First {
		return nil
	}
	at, err := l.Source.ID(next.Id).Pointer(ctx, l.Pointer)
	if except(err, errcode.NoAttribute) != nil {
		return err
	}
	released, overtaken := err != nil, next.First != next.Start && at < next.First
	if released || overtaken || !mayPredate {
		return fmt.Errorf("%w: the target needs record %d, and the first that the source has kept is %d", ErrGap, end, next.First)
	}
	l.Logger.Warn("going on past records that the source no longer has", "target", l.path, "from", end, "before", next.First)
	return nil
}

// retire closes a complete copy and moves it from one path to another in the same directory. If the next log carries
// on where the copy ends, it does so by a rotation, whose successor is then there to be attached. It may be repeated.
func (l *link) retire(ctx context.Context, from, to string, next *client.Info) (err error) {
	defer l.explain(&err)
	file := l.Target.ID(l.target)
	copied, err := file.Stat(ctx)
	if err != nil {
		return except(err, errcode.Deleted)
	}
	if copied.Rotated || copied.Name != path.Base(from) {
		return nil
	}
	cluster, err := l.Target.Cluster(ctx)
	if err != nil {
		return err
	}
	if next.First == copied.Next && next.BaseOffset == 0 && cluster.Version >= 2 {
		return file.Rotate(ctx, path.Base(to))
	}
	if err := file.CloseLog(ctx); err != nil {
		return err
	}
	return l.Target.Path(from).Rename(ctx, to, true)
}

// single mirrors one log and its successors to one path.
type single struct {
	*mirror
	named *client.Info
}

func (s single) run(ctx context.Context) error {
	source, err := s.resumeAt(ctx)
	if err != nil {
		return err
	}
	l := s.link(source)
	if source.Id == 0 {
		err = l.resumeDeleted(ctx)
	} else {
		err = l.attach(ctx, source)
	}
	for err == nil {
		if err = l.copy(ctx, func(time.Duration) bool { return false }); err != nil || !l.drained {
			return err
		}
		l, err = s.advance(ctx, l)
	}
	return err
}

func (s single) link(source *client.Info) *link {
	return &link{mirror: s.mirror, source: source.Id, series: s.named.Series, path: s.TargetPath, alone: s.named.Rotated}
}

// resumeAt returns the log that the target is a copy of, or is to be. Its id is 0 if it has been deleted since.
func (s single) resumeAt(ctx context.Context) (*client.Info, error) {
	if s.named.Rotated || s.named.Series == 0 {
		return s.named, nil
	}
	target, err := s.Target.Path(s.TargetPath).Lstat(ctx)
	if errors.Is(err, errcode.NotFound) {
		return s.firstToCopy(ctx)
	}
	if err != nil || target.GetKind() != client.Log {
		return s.named, err
	}
	mark, err := s.markOf(ctx, target.Id)
	switch {
	case err != nil:
		return nil, err
	case mark == (sourceMark{}):
		return s.logWith(ctx, target.Start)
	case mark.foreign || mark.series != s.named.Series && !s.isFirstOfSeries(ctx, mark.log):
		return s.named, nil // It is refused when it is attached.
	}
	source, err := s.Source.ID(mark.log).Stat(ctx)
	if errors.Is(err, errcode.Deleted) {
		return &client.Info{}, nil
	}
	return source, err
}

// isFirstOfSeries recognises the log of a mark that was made before series were, and so names none.
func (s single) isFirstOfSeries(ctx context.Context, log uint64) bool {
	info, err := s.Source.ID(log).Stat(ctx)
	return err == nil && info.Series == s.named.Series
}

// firstToCopy pins the start of the series with the pointer, and returns the log that it lies in.
func (s single) firstToCopy(ctx context.Context) (*client.Info, error) {
	newest := s.Source.Newest(s.named)
	if err := newest.SetPointerToStart(ctx, s.Pointer); err != nil {
		return nil, retryOn(err, errcode.Trimmed)
	}
	at, err := newest.Pointer(ctx, s.Pointer)
	if err != nil {
		return nil, err
	}
	return s.logWith(ctx, at)
}

// logWith returns the first log of the series that does not end at or before a record, or else the newest.
func (s single) logWith(ctx context.Context, record uint64) (*client.Info, error) {
	found := s.named
	for after := uint64(0); ; after = found.Id {
		next, err := s.logAfter(ctx, s.named.Series, after)
		if next == nil {
			return found, err
		}
		if found = next; found.Next > record {
			return found, nil
		}
	}
}

// resumeDeleted makes the link that of a target whose source has been deleted.
func (l *link) resumeDeleted(ctx context.Context) error {
	target, err := l.Target.Path(l.path).Lstat(ctx)
	if err != nil {
		return err
	}
	mark, err := l.markOf(ctx, target.Id)
	l.source, l.target, l.next = mark.log, target.Id, target.Next
	return err
}

// advance retires a copy that has been drained, and returns the link of the next log.
func (s single) advance(ctx context.Context, l *link) (*link, error) {
	next, err := s.logAfter(ctx, l.series, l.source)
	if err != nil {
		return nil, err
	}
	if next == nil {
		return nil, fmt.Errorf("%w: the next log has been deleted", errRaced)
	}
	// This mirror began after the series' last gap, so any that it meets is new.
	if err := l.checkNoGap(ctx, next, false); err != nil {
		return nil, err
	}
	retired, err := s.retiredPath(ctx, l.source)
	if err != nil {
		return nil, err
	}
	if err := l.retire(ctx, s.TargetPath, retired, next); err != nil {
		return nil, err
	}
	l = s.link(next)
	return l, l.attach(ctx, next)
}

// retiredPath names the copy of a rotated log as its source is named, but after the target: app.1 of app becomes copy.1 of copy.
func (s single) retiredPath(ctx context.Context, log uint64) (string, error) {
	aside := asidePath(path.Clean(s.TargetPath), log)
	source, err := s.Source.ID(log).Stat(ctx)
	if err != nil {
		return aside, except(err, errcode.Deleted)
	}
	suffix, extends := strings.CutPrefix(source.Name, s.named.Name)
	if !extends || suffix == "" {
		suffix = "." + source.Name
	}
	wanted := path.Clean(s.TargetPath) + suffix
	switch _, err := s.Target.Path(wanted).Lstat(ctx); {
	case errors.Is(err, errcode.NotFound):
		return wanted, nil
	case err == nil || errors.Is(err, errcode.NameTooLong):
		return aside, nil
	default:
		return "", err
	}
}
