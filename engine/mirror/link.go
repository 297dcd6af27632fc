package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// sourceAttr is on each target log, and holds CLUSTER/ID/SERIES of the log that it is a copy of.
const sourceAttr = "user.mirror.source"

// link is a source log and its copy.
type link struct {
	*mirror
	source, target uint64
	series         uint64 // the source's
	path           string // the target's
	// next is where the target ended when it was last seen to match the source.
	next uint64
	// finished says that the copy is complete and closed.
	finished bool
	// drained says that the copy is complete, and that the source has a successor, for which the pointer is kept.
	drained bool
	// alone says that the source's successors are not to be copied.
	alone bool
}

// sourceMark is what sourceAttr says. It is zero for a log that is not marked as a copy.
type sourceMark struct {
	log, series uint64
	// foreign says that the source is in another cluster.
	foreign bool
}

func (m *mirror) markOf(ctx context.Context, target uint64) (mark sourceMark, err error) {
	text, err := m.Target.ID(target).GetXattr(ctx, sourceAttr)
	if err != nil {
		return mark, except(err, errcode.NoAttribute)
	}
	numbers, ours := strings.CutPrefix(text, m.sourceCluster+"/")
	log, series, _ := strings.Cut(numbers, "/")
	if mark.log, err = strconv.ParseUint(log, 10, 64); err != nil || !ours {
		return sourceMark{foreign: true}, nil
	}
	mark.series, _ = strconv.ParseUint(series, 10, 64) // The first release wrote none.
	return mark, nil
}

// attach makes the target log, or adopts the one at its path if that is a copy of the source so far.
func (l *link) attach(ctx context.Context, source *client.Info) (err error) {
	defer l.explain(&err)
	target, err := l.Target.Path(l.path).Lstat(ctx)
	if errors.Is(err, errcode.NotFound) {
		target, err = l.create(ctx)
	}
	if err != nil {
		return err
	}
	if target.GetKind() != client.Log {
		return errcode.IsDir.New("the target is not a log, and the source is")
	}
	l.target = target.Id
	switch mark, err := l.markOf(ctx, target.Id); {
	case err != nil || mark.log == l.source:
		return err
	case mark != sourceMark{}:
		return fmt.Errorf("%w: the target is a copy of another log; to follow renames, mirror the directory", ErrDiverged)
	}
	if _, _, err := l.compare(ctx); err != nil {
		return err
	}
	file := l.Target.ID(l.target)
	// The target must repair itself after losing a node, because once closed it could never catch up.
	if err := file.SetXattr(ctx, "user.tlog.on-failure", "repair"); err != nil {
		return err
	}
	if err := l.copyOwner(ctx, l.target, source); err != nil {
		return err
	}
	return file.SetXattr(ctx, sourceAttr, fmt.Sprintf("%s/%d/%d", l.sourceCluster, l.source, l.series))
}

func (l *link) explain(err *error) {
	if *err != nil {
		*err = fmt.Errorf("mirror to %q: %w", l.path, *err)
	}
}

// create pins the source's first record with the pointer, and creates a target that begins at that record.
func (l *link) create(ctx context.Context) (*client.Info, error) {
	file := l.Source.ID(l.source)
	_, err := file.Pointer(ctx, l.Pointer)
	isOwnPointer := errors.Is(err, errcode.NoAttribute) || l.series == 0 || l.series == l.source
	err = file.SetPointerToStart(ctx, l.Pointer)
	if errors.Is(err, errcode.Trimmed) && l.series != 0 { // A later log has been trimmed, and a pointer can hold only what follows that.
		err = l.Source.ID(l.series).SetPointerToStart(ctx, l.Pointer)
	}
	if err != nil {
		return nil, retryOn(err, errcode.Trimmed)
	}
	source, err := file.Stat(ctx)
	if err != nil {
		return nil, err
	}
	target, err := l.Target.Path(l.path).CreateAt(ctx, source.Mode|0o600, source.First, source.BaseOffset)
	// A pointer that an earlier log of the series has left stays, since it holds the records that follow that copy.
	if isOwnPointer && err != nil && !errors.Is(err, errcode.Exists) && !errors.Is(err, errcode.Unavailable) {
		_ = file.ReleasePointer(ctx, l.Pointer) // the pointer would block retention for a target that does not exist
	}
	return target, retryOn(err, errcode.Exists)
}

// retryOn wraps err in errRaced if it has one of the codes, so that the step is retried.
func retryOn(err error, codes ...errcode.Code) error {
	for _, code := range codes {
		if errors.Is(err, code) {
			return fmt.Errorf("%w: %s", errRaced, err.Error())
		}
	}
	return err
}

// compare checks that the target's end lies within the source, and that the record before it is the same in
// both.
func (l *link) compare(ctx context.Context) (source, target *client.Info, err error) {
	// The target is read first, so that concurrent copying cannot make it appear to be ahead of the source.
	if target, err = l.Target.ID(l.target).Stat(ctx); err != nil {
		return nil, nil, targetError(err)
	}
	if source, err = l.Source.ID(l.source).Stat(ctx); err != nil {
		return nil, nil, err
	}
	end := target.Next
	endOffset := source.BaseOffset
	switch {
	case end > source.Next:
		return nil, nil, fmt.Errorf("%w: the target ends at record %d, past the source's end at %d", ErrDiverged, end, source.Next)
	case end < source.First:
		return nil, nil, fmt.Errorf("%w: the target needs record %d, and the first that the source has kept is %d", ErrGap, end, source.First)
	case target.State != "open" && (source.State == "open" || end < source.Next):
		return nil, nil, fmt.Errorf("%w: the target has been closed at record %d, and the source has not", ErrDiverged, end)
	case end > source.First:
		want, err := readRecord(ctx, l.Source.ID(l.source), end-1)
		got := want
		if err == nil && end > target.First {
			got, err = readRecord(ctx, l.Target.ID(l.target), end-1)
			err = targetError(err)
		}
		if err != nil {
			return nil, nil, retryOn(err, errcode.Trimmed)
		}
		if !bytes.Equal(got.Data, want.Data) || !got.Time.Equal(want.Time) || got.Node != want.Node || got.UID != want.UID {
			return nil, nil, fmt.Errorf("%w: record %d of the target is not that of the source", ErrDiverged, end-1)
		}
		endOffset = want.Offset + uint64(len(want.Data))
	}
	if got := target.BaseOffset + target.Size; got != endOffset {
		return nil, nil, fmt.Errorf("%w: record %d is at offset %d in the target and %d in the source", ErrDiverged, end, got, endOffset)
	}
	return source, target, nil
}

// targetError turns the deletion of the target into ErrDiverged, so that it is not mistaken for that of the
// source.
func targetError(err error) error {
	if errors.Is(err, errcode.Deleted) {
		return fmt.Errorf("%w: the target has been deleted", ErrDiverged)
	}
	return err
}

func readRecord(ctx context.Context, log client.File, number uint64) (client.Record, error) {
	reader, err := log.Read(ctx, client.View{Record: &number, Before: new(number + 1)})
	if err != nil {
		return client.Record{}, err
	}
	defer reader.Close()
	record, err := reader.Next()
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("record %d is missing", number)
	}
	return record, err
}
